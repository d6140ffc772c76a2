import pytest

import sim
from sim.results.document import Document
from tests.report.scenarios import AWKWARD, FORMULA, MARKUP, OUTAGE, queue, sprawl


@pytest.fixture(scope="session")
def outage():
    return sim.compare(OUTAGE, jobs=1).document


@pytest.fixture(scope="session")
def awkward():
    """Its names are put in afterwards, as a result.json can hold some that a scenario cannot."""
    text = sim.compare(AWKWARD, jobs=1).document.to_json()
    return Document.model_validate_json(text.replace("MARKUP", MARKUP).replace("FORMULA", FORMULA))


@pytest.fixture(scope="session")
def thirty():
    return sim.run(sprawl(), jobs=1).document


@pytest.fixture(scope="session")
def three():
    variants = {"variants": OUTAGE["variants"] | {"wide": {"web.nodes": 5}}}
    return sim.compare(OUTAGE | variants, jobs=1)


@pytest.fixture(scope="session")
def swept():
    values = {"web.nodes": range(1, 8), "users.rate": ["10/s", "30/s", "50/s"]}
    return sim.sweep(queue(slos=["p99 < 1m", "cost < 6.5/h"]), values, jobs=1).document


@pytest.fixture(scope="session")
def limited():
    return sim.limit(queue("20/s", ["p50 < 1m", "web.utilization < 50%"]), jobs=1).document
