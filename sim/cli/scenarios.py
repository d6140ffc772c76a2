"""`sim check`, `sim new` and `sim schema`: commands about scenario files."""

import json
import shlex
from difflib import get_close_matches
from pathlib import Path
from textwrap import fill
from typing import Annotated

import typer

import sim
from sim.cli.options import Assignments, File, Plugins, VariantName, overrides_of
from sim.errors import InputError
from sim.files import write_together
from sim.text import printable


def check(
    file: File,
    variant: VariantName = "base",
    assignments: Assignments = None,
    plugins: Plugins = None,
) -> None:
    """Validate a file, and print it with every default filled in. Says if it will take long."""
    from sim.cli.progress import describe_times
    from sim.scenario import Scenario, dump_yaml
    from sim.scenario.plugins import load_files
    from sim.scenario.pools import accidental_pools

    load_files(plugins or ())
    scenario, overrides = Scenario.of(file), overrides_of(assignments)
    design = scenario.resolve(variant, overrides)
    typer.echo(dump_yaml(design.to_data()), nl=False)
    for message in accidental_pools(design):
        typer.echo(printable(f"Warning: {message}"), err=True)
    if times := describe_times(design, len(scenario.variants)):
        typer.echo(times, err=True)


def new(
    example: Annotated[
        str | None, typer.Argument(metavar="[EXAMPLE]", help="Lists them if left out.")
    ] = None,
) -> None:
    """Copy a shipped scenario into this folder."""
    from sim.scenario import Scenario
    from sim.scenario.reading import read_file

    examples = _examples()
    if example is None:
        width = max(map(len, examples), default=0) + 2
        for name, path in examples.items():
            about = str(read_file(path).data.get("description", ""))
            typer.echo(fill(f"{name:{width}}{about}", 80, subsequent_indent=" " * width))
        typer.echo("\nCopy one here with: sim new EXAMPLE")
        return
    source = examples.get(example.removesuffix(".yaml"))
    if source is None:
        close = "".join(f' Did you mean "{n}"?' for n in get_close_matches(example, examples, 1))
        raise InputError(f'There is no example "{example}".{close} `sim new` lists them.')
    scenario = Scenario.of(source)
    data = (file for name in scenario.variants for file in scenario.resolve(name).data_files())
    copies = {
        each.resolve().relative_to(source.parent): each.read_bytes() for each in (source, *data)
    }
    for path, content in copies.items():
        if path.is_symlink() or (path.exists() and path.read_bytes() != content):
            raise InputError(f"{path} already exists. Move it, or use another folder.")
    write_together(copies)
    typer.echo(f"Wrote {', '.join(map(str, copies))}. Try: sim compare {shlex.quote(source.name)}")


def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of scenario files, for editors."""
    from sim.scenario import json_schema
    from sim.scenario.plugins import load_files, load_installed

    load_files(plugins or ())
    load_installed()
    typer.echo(json.dumps(json_schema(), indent=2))


def _examples() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    package = Path(sim.__file__).resolve().parent
    folder = (
        package / "examples" if (package / "examples").is_dir() else package.parent / "scenarios"
    )
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}
