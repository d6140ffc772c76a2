"""Follows a function's closure to decide what to copy into it."""

from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, TypeVar, cast
from weakref import WeakValueDictionary

from sim.kernel.fusion.bodies import body_of
from sim.kernel.fusion.writer import Plan, Slot, maker

F = TypeVar("F", bound=Callable[..., Any])

_MOST_BODIES = 32
"""Past this, a larger frame costs what is saved in generators."""
_MOST_NESTED_LOOPS = 19
"""CPython allows 20, and each copied body is one."""
_FUSED: WeakValueDictionary[int, Any] = WeakValueDictionary()
"""By the `id` of the original. Many ways can lead to one function, which is fused only once."""


def fuse(function: F) -> F:
    """A function that returns work, with the `fusible` work that it hands over to copied in.

    Nothing happens until the fused work is first resumed, so call it only where that is at once.
    """
    if id(function) in _FUSED:
        return cast(F, _FUSED[id(function)])
    planner = _Planner()
    plan = None if hasattr(function, "unfused") else planner.plan(function, _MOST_NESTED_LOOPS)
    if plan is None or not plan.callees:
        return function
    fused = _FUSED[id(function)] = maker(plan, len(planner.values))(*planner.values)
    fused.unfused = function
    return cast(F, fused)


class _Planner:
    """Chains that differ only in `values`, such as those of two nodes, get equal plans."""

    def __init__(self) -> None:
        self.values: list[Any] = []
        self._slots: dict[int, Slot] = {}
        self._bodies = 0

    def plan(
        self, function: Any, room: int, arguments: int | None = None, copies: int = 1
    ) -> Plan | None:
        """`room` is how many more loops may nest here, and `copies` how often it is written."""
        function = getattr(function, "unfused", function)
        if not (body := body_of(function)):
            return None
        cells = (cell.cell_contents for cell in function.__closure__ or ())
        known = dict(zip(body.code.co_freevars, cells, strict=True))
        if isinstance(function, MethodType):
            known[body.parameters[0]] = function.__self__
        parameters = tuple(name for name in body.parameters if name not in known)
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
        bound = tuple((name, self._bind(value)) for name, value in known.items())
        return Plan(body, parameters, bound, tuple(callees))

    def _bind(self, value: Any) -> Slot | bool | None:
        if value is None or isinstance(value, bool):
            return value
        if id(value) not in self._slots:
            self._slots[id(value)] = Slot(len(self.values))
            self.values.append(value)
        return self._slots[id(value)]
