import json
import os
import subprocess
import sys
from xml.etree import ElementTree

from tests.results.made_up import scenario


def outcomes(folder, *words):
    command = [sys.executable, "-m", "pytest", "-p", "sim.pytest_plugin", "--junitxml=out.xml"]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    subprocess.run([*command, *words], cwd=folder, env=environment, capture_output=True)
    cases = ElementTree.parse(folder / "out.xml").iter("testcase")
    return {case.get("name"): "".join(f"{c.tag} {c.text}" for c in case) for case in cases}


def project(folder):
    variants = {
        "big": {"app.cores": 4},
        "cured": {"app.cores": 4},
        "unsure": {"slos": ["p99.999 < 1s"]},
        "small": {},
        "free": {"slos": []},
    }
    failing = ["base", "cured", "unsure"]
    source = scenario(runs=5, slos=["p90 < 32ms"], variants=variants, expect_to_fail=failing)
    (folder / "designs").mkdir()
    (folder / "designs/shop.yaml").write_text(json.dumps(source))
    (folder / "designs/measured.json").write_text("[1, 2]")
    (folder / "designs/compose.yaml").write_text("services: {}")
    (folder / "test_own.py").write_text("def test_own(): pass")


def test_one_test_for_each_variant_under_xdist(tmp_path):
    project(tmp_path)
    found = outcomes(tmp_path, "--scenarios", "designs", "-p", "xdist.plugin", "-n", "1")
    assert sorted(found) == ["base", "big", "cured", "free", "small", "unsure"]
    assert found["base"] == found["big"] == ""
    assert found["free"].startswith("skipped")
    assert "no SLO fails" in found["cured"]
    assert "no SLO fails" in found["unsure"]
    replay = "Replay: sim run designs/shop.yaml --variant small"
    for part in ("FAIL p90 < 32ms", "ms to ", "Worst window", "cores of app", replay):
        assert part in found["small"]


def test_addopts_adds_to_the_usual_tests_and_bad_files_are_errors(tmp_path):
    project(tmp_path)
    (tmp_path / "designs/broken.yml").write_text("duration: 5")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --scenarios designs")
    found = outcomes(tmp_path, "-k", "big or own", "--continue-on-collection-errors")
    [error] = [found.pop(name) for name in list(found) if "broken" in name]
    assert "broken.yml:1" in error
    assert "Traceback" not in error
    assert found == {"big": "", "test_own": ""}


def test_a_project_may_have_a_plugin_option_of_its_own(tmp_path):
    (tmp_path / "conftest.py").write_text(
        "def pytest_addoption(parser): parser.addoption('--plugin')"
    )
    (tmp_path / "ours.py").write_text("import os; os.environ['LOADED'] = 'ours'")
    (tmp_path / "test_own.py").write_text(
        "import os\n"
        "def test_own(pytestconfig):\n"
        "    assert (pytestconfig.getoption('plugin'), os.environ['LOADED']) == ('theirs', 'ours')"
    )
    assert outcomes(tmp_path, "--plugin=theirs", "--sim-plugin=ours.py") == {"test_own": ""}
