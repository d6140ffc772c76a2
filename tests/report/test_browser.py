"""The page as a browser lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

from sim.report.output import write_report

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
FLAGS = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync",
    "--disable-background-networking", "--disable-component-update",
    *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
]  # fmt: skip

INSPECT = """
function inspect(frame) {
  const page = frame.contentDocument, faults = [];
  const shown = (root, selector) => [...root.querySelectorAll(selector)]
    .map(element => [element, element.getBoundingClientRect()]).filter(([, box]) => box.width);
  if (page.documentElement.scrollWidth > page.documentElement.clientWidth) faults.push("too wide");
  const pictures = shown(page, "figure > div > svg");
  for (const [svg, edge] of pictures) {
    const labels = shown(svg, "text");
    labels.forEach(([label, a], index) => {
      if (a.left < edge.left - 1 || a.right > edge.right + 1 || a.top < edge.top - 1
          || a.bottom > edge.bottom + 1) faults.push(`cut: ${label.textContent}`);
      if (a.height < 8) faults.push(`tiny: ${label.textContent}`);
      for (const [other, b] of labels.slice(index + 1))
        if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 1
            && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3)
          faults.push(`overlap: ${label.textContent} and ${other.textContent}`);
    });
  }
  page.querySelectorAll(".tabs label")[1]?.click();
  return {
    faults, pictures: pictures.length,
    answer: page.querySelector(".answer").getBoundingClientRect().bottom,
    open: shown(page, ".tabs .panel").map(([panel]) => panel.firstElementChild.textContent),
  };
}
onload = () => document.body.textContent = JSON.stringify(Object.fromEntries(
  [...document.querySelectorAll("iframe")].map(frame => [frame.name, inspect(frame)])));
"""


def inspect(pages, folder):
    """What the browser finds in each page, by its name and the screen's width."""
    frames = "".join(
        f'<iframe name="{name} {width}" width="{width}" height="800" srcdoc="{html.escape(page)}">'
        "</iframe>"
        for name, page in pages.items()
        for width in (375, 1280)
    )
    harness = folder / "harness.html"
    harness.write_text(f'<meta charset="utf-8"><script>{INSPECT}</script>{frames}', "utf-8")
    command = [CHROMIUM, *FLAGS, f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    done = subprocess.run(
        [*command, harness.as_uri()], capture_output=True, encoding="utf-8", timeout=120, check=True
    )
    return json.loads(html.unescape(re.search(r"<body>(.*)</body>", done.stdout, re.S)[1]))


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
def test_nothing_is_cut_or_overlaps_on_a_phone_or_a_desktop(outage, awkward, thirty, tmp_path):
    documents = {"outage": outage, "awkward": awkward, "thirty": thirty}
    pages = {n: write_report(d, tmp_path / n).read_text("utf-8") for n, d in documents.items()}
    found = inspect(pages, tmp_path)
    assert len(found) == 6
    assert {name: each["faults"] for name, each in found.items() if each["faults"]} == {}
    assert all(each["pictures"] >= 5 and each["answer"] < 400 for each in found.values())
    assert found["outage 375"]["open"] == ["retry", "base"]
