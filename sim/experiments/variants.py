"""A search's answer as a variant of the user's file."""

import textwrap
from collections.abc import Mapping
from typing import Any

from sim.experiments.study import RUN_OPTIONS, Study
from sim.scenario import dump_yaml


def merged(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """One set of overrides that does what these would do in turn."""
    found: dict[str, Any] = {}
    for layer in layers:
        replaced = tuple(f"{path}." for path in layer)
        found = {p: v for p, v in found.items() if not p.startswith(replaced)} | dict(layer)
    return found


def changes_of(study: Study, variant: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """How the design under study, with these settings, differs from the file."""
    given = {p: v for p, v in study.overrides.items() if p not in RUN_OPTIONS}
    return merged(study.scenario.variants[variant], given, settings)


def as_variant(study: Study, variant: str, settings: Mapping[str, Any]) -> str:
    """The same, as YAML to paste into the file."""
    taken = study.scenario.variants
    names = ("advised", *(f"advised-{n}" for n in range(2, len(taken) + 2)))
    name = next(name for name in names if name not in taken)
    entry = textwrap.indent(dump_yaml({name: changes_of(study, variant, settings)}), "  ")
    return entry if "variants" in study.scenario.data else f"variants:\n{entry}"
