import re

import pytest

import sim
from tests.docs.manual import PAGES, README, ROOT, blocks, follow, prose, sandbox
from tests.docs.reference import reference

STALE = "out of date: run `python -m tests.docs`, and check the text around what changes"
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def links(page):
    return re.findall(r'(?:\]\(|src=")(?!https?:)([^)"]+)', prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_the_examples_run(page, tmp_path):
    with sandbox(tmp_path):
        for shown, printed in follow(page).items():
            assert shown == printed, STALE


def test_only_the_lock_stops_the_handler_from_overselling(tmp_path):
    with sandbox(tmp_path):
        for block in blocks(ROOT / "docs/handlers.md"):
            block.save()
        found = sim.compare("tickets.yaml", plugins=["tickets.py"], runs=1)
    assert (found["base"].verdict, found["locked"].verdict) == ("fail", "pass")


@pytest.mark.parametrize(
    "example",
    [
        "```yaml\napp.nodez: 3\n```\n",
        "```python\ndef test_it():\n    assert sim.Scenario.load('shop.yaml').path is None\n```\n",
        "```sh\nsim check shop.yaml --variant none\n```\n",
        "Try `sim run FILE --quick`.",
    ],
)
def test_a_broken_example_is_noticed(example, tmp_path):
    (tmp_path / "page.md").write_text(example)
    with sandbox(tmp_path), pytest.raises((AssertionError, sim.InputError)):
        follow(tmp_path / "page.md")


@each_page
def test_links_and_paths_lead_somewhere(page):
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
    for path in re.findall(r"`((?:sim|tests|scenarios)/[\w/.-]*)`", prose(page)):
        assert (ROOT / path).exists(), path


def test_the_readme_lists_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(links(README))


def test_the_gallery_lists_every_scenario_once():
    listed = re.findall(r"^\| \[(.*?)\]", prose(ROOT / "docs/gallery.md"), re.MULTILINE)
    assert sorted(listed) == sorted(file.stem for file in ROOT.glob("scenarios/*.yaml"))


def test_the_reference_is_current_and_explains_every_setting():
    page = reference()
    assert (ROOT / "docs/reference.md").read_text(encoding="utf-8") == page, STALE
    assert re.findall(r"^\| \**`.*\|  \|$", page, re.MULTILINE) == []
