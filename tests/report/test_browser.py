"""The page as a browser lays it out, and as a reader uses it."""

import shutil

import pytest

from sim.report.output import write_report
from sim.results.document import RunWarning
from sim.results.wording import describe_difference
from sim.units import format_value
from tests.report.scenarios import FORMULA, MARKUP, repeated

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
PHONE, PAPER, DESKTOP = 360, 688, 1280

FAULTS = """() => {
  const faults = [], width = document.documentElement.clientWidth;
  if (document.documentElement.scrollWidth > width) faults.push("too wide");
  for (const picture of document.querySelectorAll(".frame, .diagram > svg")) {
    const edge = picture.getBoundingClientRect();
    const labels = [...picture.querySelectorAll("text")]
      .map(text => [text.textContent, text.getBoundingClientRect()]).filter(([, box]) => box.width);
    labels.forEach(([label, a], index) => {
      if (a.left < edge.left - 2 || a.right > edge.right + 2 || a.top < edge.top - 2
          || a.bottom > edge.bottom + 2) faults.push(`cut: ${label}`);
      if (a.height < 8) faults.push(`tiny: ${label}`);
      for (const [other, b] of labels.slice(index + 1))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3)
          faults.push(`overlap: ${label} and ${other}`);
    });
  }
  return faults;
}"""


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-quic"])


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a result's page, which must raise no error and load nothing else."""
    pages, troubles = [], []

    def opened(document, width=DESKTOP, **options):
        address = write_report(document, tmp_path).as_uri()
        pages.append(page := browser.new_page(viewport={"width": width, "height": 800}, **options))
        page.on("console", lambda message: troubles.append(message.text))
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("request", lambda request: request.url == address or troubles.append(request.url))
        page.goto(address)
        return page

    yield opened
    for page in pages:
        page.close()
    assert troubles == []


def chart(page, title):
    return page.locator(f'.plot[aria-label="{title}"]')


def readout(page):
    rows = page.locator("#readout li").all_inner_texts()
    return page.inner_text("#readout > b"), dict(row.split("\n") for row in rows)


@pytest.mark.parametrize("name", ["outage", "awkward", "thirty", "swept", "limited"])
def test_nothing_is_cut_or_overlaps_on_a_phone_a_desktop_or_paper(visit, request, name):
    page = visit(request.getfixturevalue(name))
    for width, media in ((PHONE, "screen"), (DESKTOP, "screen"), (PAPER, "print")):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert page.evaluate(FAULTS) == [], width
        assert page.locator(".plot:visible").count() >= 2
        diagrams = page.locator(".diagram:visible").count()
        assert page.locator(".diagram > svg:visible").count() == diagrams > 0
        assert page.locator(".answer").bounding_box()["y"] < 300


@pytest.mark.parametrize("by", ["pointer", "touch", "keyboard"])
def test_the_figure_at_a_moment_is_given_for_every_line(visit, outage, by):
    page = visit(outage, PHONE if by == "touch" else DESKTOP, has_touch=by == "touch")
    plot = chart(page, "Availability")
    place = {"x": plot.bounding_box()["width"] * 12.7 / 20, "y": 60}
    if by == "keyboard":
        plot.focus()
        for key in ("End", "PageUp", "ArrowRight", "ArrowRight", "ArrowRight"):
            page.keyboard.press(key)
    else:
        (plot.tap if by == "touch" else plot.hover)(position=place)
    figures = {
        label: format_value(each.charts.series["availability"].values[12], "fraction")
        for label, each in outage.variants.items()
    }
    assert readout(page) == ("12s to 13s", figures) and page.is_visible("#readout")
    page.keyboard.press("Escape") if by == "keyboard" else page.click("h1")
    assert page.is_hidden("#readout")


def test_a_cell_of_a_sweep_gives_its_design_and_verdict(visit, swept):
    page = visit(swept)
    plot = page.locator(".plot").first
    for x, name, verdict in ((0.07, "web.nodes=1", "fails"), (0.79, "web.nodes=6", "passes")):
        plot.hover(position={"x": x * plot.bounding_box()["width"], "y": 110})
        heading, rows = readout(page)
        assert (heading, rows["the design"]) == (f"{name}, users.rate=50/s", verdict)


def test_variants_are_chosen_once_for_the_whole_page(visit, three):
    page = visit(three.document)
    assert (marks := page.locator(".variant-0:visible").count()) > 10
    page.get_by_role("checkbox", name="base").uncheck()
    assert page.locator(".variant-0:visible").count() == 0
    assert page.locator(".panel.variant-1:visible").count() == 2
    chart(page, "Availability").hover()
    assert list(readout(page)[1]) == ["retry", "wide"]
    page.get_by_role("button", name="All").click()
    assert page.locator(".variant-0:visible").count() == marks - 2  # Its tabs stay shut.


def test_any_two_can_be_compared_and_printed(visit, three):
    page = visit(three.document)
    page.select_option("[name=variant]", label="wide")
    page.select_option("[name=against]", label="retry")
    assert page.locator("#pairs tr", has_text="Cost").locator("td").all_inner_texts() == [
        "2.5/h", "1/h", describe_difference(three.difference("cost", "wide", "retry")),
    ]  # fmt: skip
    page.get_by_role("button", name="Show only these two").click()
    page.emulate_media(media="print")
    assert page.locator(".on-paper:visible").all_inner_texts() == ["retry", "wide"] * 2


def test_without_scripts_it_reads_whole_and_offers_no_dead_control(visit, three):
    page = visit(three.document, PHONE, java_script_enabled=False)
    assert page.locator("button:visible, select:visible, #variants:visible").count() == 0
    assert page.locator(".plot:visible").count() >= 8 and "better" in page.inner_text("#pairs")
    page.locator(".tabs label", has_text="wide").first.click()
    assert "app × 5" in page.locator(".diagram > svg:visible").text_content()
    assert page.get_by_role("link", name="series.csv").is_visible()


def test_paper_gets_every_warning_and_every_trial_without_scripts(visit, outage, swept):
    warnings = [RunWarning(kind="drift", message=f"Caveat no{n}.") for n in range(60)]
    for document, texts in (
        (repeated(outage, 2, warnings=warnings), [each.message for each in warnings]),
        (swept, [f"{nodes}, 30/s" for nodes in range(1, 8)]),
    ):
        page = visit(document, PAPER, java_script_enabled=False)
        page.emulate_media(media="print")
        printed = page.inner_text("main")
        assert [text for text in texts if text not in printed] == []
        assert "max_in_flight" not in printed


def test_the_theme_follows_the_reader_and_paper_is_light(visit, outage):
    page = visit(outage, color_scheme="dark")

    def lightness():
        """Of the page, and of the baseline's line."""
        return page.evaluate("""() => [
          getComputedStyle(document.body).backgroundColor,
          getComputedStyle(document.querySelector("path.variant-0")).stroke,
        ].map(colour => colour.match(/\\d+/)[0] > 128 ? "light" : "dark")""")

    assert lightness() == ["dark", "light"]
    page.click("#theme")
    assert lightness() == ["light", "dark"]
    page.click("#theme")
    page.emulate_media(media="print")
    assert lightness() == ["light", "dark"]


def test_names_stay_text_in_what_the_script_shows(visit, awkward):
    closing = "</script></template><!--<b>"
    variants = awkward.variants | {closing: awkward.variants["base"]}
    page = visit(awkward.model_copy(update={"variants": variants, "ranking": list(variants)}))
    page.locator("[data-readout]").first.hover()
    assert list(readout(page)[1]) == ["base", FORMULA, closing]
    page.select_option("[name=against]", label=closing)
    assert page.locator("#pairs .side").last.inner_text() == closing
    assert MARKUP in page.inner_text("main") and page.locator("i:not(.ramp)").count() == 0


def test_no_other_script_runs(browser, outage, tmp_path):
    file = write_report(outage, tmp_path)
    file.write_text(file.read_text("utf-8") + "<script>document.title = 'ran'</script>", "utf-8")
    page = browser.new_page()
    page.goto(file.as_uri())
    assert page.title() == "Outage · Windtunnel" and page.is_visible("#theme")
