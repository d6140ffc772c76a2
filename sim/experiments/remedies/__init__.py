"""From symptoms to the changes that might cure them. Only a simulation tells which do."""

from dataclasses import replace

from sim.experiments.remedies import capacity, copies, flow
from sim.experiments.remedies.symptoms import Remedy, Symptoms
from sim.results.result import Result

__all__ = ["Remedy", "remedies_for"]

_RULES = (
    capacity.more_nodes,
    capacity.widen_links,
    capacity.relieve_stores,
    capacity.add_indexes,
    capacity.tune_caches,
    capacity.spread_keys,
    copies.keep_copies,
    copies.write_once,
    flow.calm_retries,
    flow.shed_load,
    flow.limit_abusers,
    flow.defer_work,
    flow.widen_pools,
    flow.steer_around_nodes,
    flow.hedge_tails,
)


def remedies_for(result: Result) -> list[Remedy]:
    seen = Symptoms(result)
    return [
        replace(each, overrides={seen.by_name(path): v for path, v in each.overrides.items()})
        for rule in _RULES
        for each in rule(seen)
    ]
