"""Follows a function's closure to decide what to copy into it."""

from collections.abc import Callable, Collection
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from sim.kernel.fusion.bodies import body_of
from sim.kernel.fusion.writer import CONSTANTS, Plan, maker

F = TypeVar("F", bound=Callable[..., Any])

_MOST_BODIES = 32
"""Bounds the size of a fused function, and of its frame."""
_MOST_NESTED_LOOPS = 19
"""CPython allows 20, and each copied body may be one."""
_FUSED: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""By the `id` of the original. Many ways can lead to one function, which is fused only once."""


def fuse(function: F) -> F:
    """A function that returns work, with the `fusible` work that it hands over to copied in.

    Nothing happens until the fused work is first resumed, so call it only where that is at once.
    """
    if hasattr(function, "unfused") or not body_of(function):
        return function
    if fused := _FUSED.get(id(function)):
        return cast(F, fused)
    planner = _Planner()
    plan = planner.plan(function, _MOST_NESTED_LOOPS)
    if plan is None or not plan.callees:
        return function
    fused = _FUSED[id(function)] = maker(plan, len(planner.values))(*planner.values)
    fused.unfused = function
    return cast(F, fused)


class _Planner:
    """Chains that differ only in `values`, such as those of two nodes, get equal plans."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._slots = {id(value): slot for slot, value in enumerate(CONSTANTS)}
        self._bodies = 0

    def plan(
        self, function: Any, room: int, arguments: int | None = None, copies: int = 1
    ) -> Plan | None:
        """`room` is how many more loops may nest here, and `copies` how often it is written."""
        function = getattr(function, "unfused", function)
        if not (body := body_of(function)):
            return None
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        known, parameters = dict(zip(body.code.co_freevars, cells, strict=True)), body.parameters
        if isinstance(function, MethodType):
            known[parameters[0]], parameters = function.__self__, parameters[1:]
        room -= 1 + len(body.loops)
        fits = room >= 0 and self._bodies + copies <= _MOST_BODIES
        if not fits or arguments not in (None, len(parameters)):
            return None
        self._bodies += copies
        callees = []
        for (name, method, given), sites in body.calls.items():
            if name in parameters:
                continue
            callee = known[name] if name in known else body.module.get(name)
            if method:
                # An attribute, a slot or a property may have another value by the next call.
                is_method = isinstance(getattr(type(callee), method, None), FunctionType)
                callee = getattr(callee, method) if is_method else None
            if inner := self.plan(callee, room, given, copies * sites):
                callees.append(((name, method, given), inner))
            elif name in known and not method:
                known[name] = fuse(known[name])
        return Plan(body, parameters, tuple(known), self._bind(known.values()), tuple(callees))

    def _bind(self, values: Collection[Any]) -> tuple[int, ...]:
        slots = self._slots
        for value in values:
            if id(value) not in slots:
                slots[id(value)] = len(slots)
                self.values.append(value)
        return tuple(map(slots.__getitem__, map(id, values)))
