import pytest

import sim
from sim.results.document import Document
from tests.report.scenarios import AWKWARD, FORMULA, MARKUP, OUTAGE, sprawl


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
