"""Follows a page of the manual as a reader would, in the current folder.

- A block that starts `# NAME.EXT` is saved under that name, or with `, continued` appended.
- A `yaml` block must load. A fragment is taken as a variant of the README's `shop.yaml`.
- A `python` block runs, and so do its `test_` functions.
- `sim` commands run, in `sh` blocks and inline. In a block, so do `pytest --scenarios` and `sed`.
- A `console` block holds a command and its output, or the first paragraph of that and `...`.

A command with a placeholder, such as `FILE`, must exist and have the options that it names.
"""

import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

import sim
from sim.cli import main
from sim.scenario import base
from sim.scenario import plugins as loading
from sim.scenario.reading import read_yaml
from tests.docs.samples import write_samples

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```\n", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    text: str

    def save(self) -> Path | None:
        named = re.match(r"# ([\w-]+\.\w+)(, continued)?\n", self.text)
        if not named:
            return None
        with open(named[1], "a" if named[2] else "w", encoding="utf-8") as file:
            file.write(self.text[named.end() :])
        return Path(named[1])


def blocks(page):
    return [Block(*each) for each in FENCE.findall(page.read_text(encoding="utf-8"))]


def prose(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


@contextmanager
def sandbox(folder):
    """Works in `folder`, and forgets the plugins that were registered meanwhile."""
    before = set(base.REGISTERED)
    with (
        chdir(folder),
        mock.patch.dict(os.environ, XDG_CACHE_HOME=str(folder / "cache")),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.object(loading, "_loaded", {}),
        mock.patch("sim.cli.progress.LONG", float("inf")),  # It would depend on the machine.
    ):
        try:
            yield
        finally:
            for member in set(base.REGISTERED) - before:
                if base.REGISTERED.pop(member).startswith(str(folder.resolve())):
                    sys.modules.pop(member.__module__, None)
                member.members.pop(member.kind, None)


def run_sim(*words):
    """What the command prints. It may miss an SLO, but not refuse its input."""
    output = io.TextIOWrapper(io.BytesIO(), encoding="utf-8")
    with redirect_stdout(output), redirect_stderr(output), pytest.raises(SystemExit) as stop:
        main(list(words))
    output.seek(0)
    text = output.read()
    assert stop.value.code in (0, 1), f"sim {shlex.join(words)}\n{text}"
    return text


def run_command(line):
    _, command, *words = shlex.split(line.partition(" > ")[0], comments=True)
    usage = run_sim(command, "--help")
    if not words or any(word.isupper() for word in words):
        for option in (word for word in words if word.startswith("--")):
            assert option in usage.split(), line
        return usage
    assert "--cluster" not in words, "write ADDRESS, since no scheduler of ours is listening"
    if "--jobs" in usage:
        # Drawing takes longer than simulating, so only an example of drawing does it.
        words += ["--jobs", "1", *([] if "--png" in words else ["--no-report"])]
    return run_sim(command, *words)


def run_pytest(line):
    words = [sys.executable, "-m", *shlex.split(line, comments=True), "-p", "sim.pytest_plugin"]
    alone = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    finished = subprocess.run(words, capture_output=True, text=True, env=alone)
    assert finished.returncode == 0, finished.stdout + finished.stderr


def load_yaml(block, file):
    data = read_yaml(block.text, "the example").data
    if file or "components" in data:
        sim.Scenario.of(file or data)
    else:
        variants = data.get("variants", {"example": data})
        shop = sim.Scenario.load("shop.yaml")
        sim.Scenario(shop.data | {"variants": shop.variants | variants})


def run_python(block, file):
    if not file:
        file = Path("example.py")
        file.write_text(block.text, encoding="utf-8")
    for name, value in runpy.run_path(str(file.resolve()), {"sim": sim}).items():
        if name.startswith("test_"):
            value()


def transcript(block):
    """A `console` block as it would read today."""
    line = block.text.partition("\n")[0]
    output = run_command(line.removeprefix("$ ")).rstrip()
    if block.text.endswith("\n...\n"):
        output = output.partition("\n\n")[0] + "\n..."
    return f"{line}\n{output}\n"


def follow(page):
    """Gives each of the page's `console` blocks, and how it would read today."""
    for block in blocks(README):
        block.save()
    write_samples(page.stem)
    transcripts = {}
    for block in blocks(page):
        file = block.save()
        if block.language == "yaml":
            load_yaml(block, file)
        elif block.language == "python":
            run_python(block, file)
        elif block.language == "console":
            transcripts[block.text] = transcript(block)
        elif block.language in ("sh", ""):
            for line in block.text.splitlines():
                if line.startswith("sim "):
                    run_command(line)
                elif line.startswith("pytest --scenarios "):
                    run_pytest(line)
                elif line.startswith("sed "):
                    subprocess.run(line, shell=True, check=True)
    for line in dict.fromkeys(re.findall(r"`(sim [^`]+)`", prose(page))):
        run_command(line)
    return transcripts
