"""Call options that cannot mean anything where they stand."""

from collections.abc import Iterator

from sim.scenario.calls import ROUTING, Link
from sim.scenario.component import FleetSettings
from sim.scenario.design import Design
from sim.scenario.policies import RoundRobin
from sim.scenario.problems import Problem, quoted


def option_problems(design: Design, link: Link) -> Iterator[Problem]:
    """What a call has from `defaults.calls` applies only where it can, and so is never wrong."""
    options, place = link.options, link.path[:-1]
    callee = design.components.get(link.component)
    own = [each for each in ROUTING if getattr(options, each) and not options.inherits(each)]
    has_limit = options.timeout or options.deadline or options.hedge
    if options.propagate_deadline and not (has_limit or options.inherits("propagate_deadline")):
        yield place, "propagate_deadline needs a timeout, a deadline or a hedge"
    if "prefer_zone" in own and not design.zones:
        yield (*place, "prefer_zone"), "the file has no zones to prefer"
    if own and not link.awaited:
        yield (*place, own[0]), "consumers pull their messages, so no node is picked. Remove it"
    elif callee and not isinstance(callee, FleetSettings):
        harmless = {"policy"} if isinstance(options.policy, RoundRobin) else set()
        harmless |= {"prefer_zone"} if callee.has_read_replicas() else set()
        if refused := [each for each in own if each not in harmless]:
            message = f"{quoted(link.component)} picks its own node for each key, so callers cannot"
            yield link.path, f"{message}. Remove {' and '.join(refused)}"
