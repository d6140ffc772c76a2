"""Writes out a plan as one generator function."""

from __future__ import annotations

import ast
import linecache
import re
import weakref
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import count
from typing import Any, NamedTuple

from sim.kernel.fusion.bodies import Body, Call, call_of, delegated


class Plan(NamedTuple):
    body: Body
    parameters: tuple[str, ...]
    """Without the `self` of a method, which is bound."""
    bound: tuple[str, ...]
    slots: tuple[int, ...]
    """For each bound name, its place among `CONSTANTS` and then the values given to the maker."""
    callees: tuple[tuple[Call, Plan], ...]


# CPython warns of a call of None, even in a branch that is never taken.
CONSTANTS = {None: "nothing", True: "True", False: "False"}
_MARKED = re.compile(r"«(\w+)(.*?)»")
_files = count(1)


@lru_cache(1024)
def maker(plan: Plan, values: int) -> Callable[..., Any]:
    """From the values that it closes over to the fused function."""
    namespace: dict[str, Any] = {CONSTANTS[None]: None}
    root = _Copy(plan, count(), namespace, "outcome")
    lines = [
        f"def make({', '.join(_name_of(len(CONSTANTS) + each) for each in range(values))}):",
        f" def fused({', '.join(map(root.rename, plan.parameters))}):",
        *_indented(_indented([*root.lines(), "return outcome", "yield"])),
        " return fused",
    ]
    # Kept as a file's lines would be, so that a traceback shows them.
    file, source = f"<{plan.body.code.co_qualname} fused {next(_files)}>", "\n".join(lines)
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    exec(compile(source, file, "exec"), namespace)
    make: Callable[..., Any] = namespace["make"]
    weakref.finalize(make, linecache.cache.pop, file, None)
    return make


def _name_of(slot: int) -> str:
    return list(CONSTANTS.values())[slot] if slot < len(CONSTANTS) else f"value{slot}"


def _indented(lines: list[str]) -> list[str]:
    return [f" {line}" for line in lines or ["pass"]]


class _Copy:
    """One body under names of its own. An early `return` is a `break` from a loop of one turn."""

    def __init__(
        self, plan: Plan, numbers: Iterator[int], namespace: dict[str, Any], outcome: str
    ) -> None:
        self._body = plan.body
        self._locals = {*plan.parameters, *plan.body.assigned}
        self._bound = dict(zip(plan.bound, map(_name_of, plan.slots), strict=True))
        self._callees = dict(plan.callees)
        self._numbers, self._number = numbers, next(numbers)
        self._namespace = namespace
        self._outcome = outcome
        self._returns = 0
        self.aliases: dict[str, str] = {}

    def rename(self, name: str) -> str:
        if name in self._bound:
            return self._bound[name]
        own = f"{name}_{self._number}"
        if name in self._locals:
            return self.aliases.get(name, own)
        if name not in self._body.module:
            return name  # A built-in.
        self._namespace[own] = self._body.module[name]
        return own

    def lines(self) -> list[str]:
        lines = self._statements([*self._body.statements, ast.Return(None)])
        return lines[:-1] if self._returns == 1 else ["while True:", *_indented(lines)]

    def _block(self, statements: list[ast.stmt]) -> list[str]:
        return _indented(self._statements(statements))

    def _statements(self, statements: list[ast.stmt]) -> list[str]:
        lines = []
        for statement in statements:
            lines += self._statement(statement)
            if isinstance(statement, ast.Return):
                self._returns += 1
                return [*lines, "break"]
        return lines

    def _statement(self, statement: ast.stmt) -> list[str]:
        work = delegated(statement, self._body.is_generator)
        match statement:
            case ast.Assign([target]) if work:
                return self._hand_over(work, self._text(target))
            case _ if work:
                return self._hand_over(work, "_" if type(statement) is ast.Expr else self._outcome)
            case ast.Expr(ast.Constant()):
                return []
            case ast.Return(value):
                return [f"{self._outcome} = {value and self._text(value)}"]
            case ast.If(test, body, otherwise):
                return self._branch(test, self._statements(body), self._statements(otherwise))
            case ast.While(test, body, []):
                return [f"while ({self._text(test)}):", *self._block(body)]
            case ast.For(target, items, body, []):
                return [f"for {self._text(target)} in {self._text(items)}:", *self._block(body)]
        return self._text(statement).splitlines()

    def _branch(self, test: ast.expr, taken: list[str], otherwise: list[str]) -> list[str]:
        condition = self._text(test)
        if condition in CONSTANTS.values():
            return taken if condition == "True" else otherwise
        lines = [f"if ({condition}):", *_indented(taken)]
        return [*lines, "else:", *_indented(otherwise)] if otherwise else lines

    def _hand_over(self, work: ast.expr, outcome: str) -> list[str]:
        if isinstance(work, ast.IfExp):
            either = (self._hand_over(each, outcome) for each in (work.body, work.orelse))
            return self._branch(work.test, *either)
        if not ((call := call_of(work)) and (plan := self._callees.get(call))):
            return [f"{outcome} = yield from {self._text(work)}"]
        assert isinstance(work, ast.Call)
        inner, lines = _Copy(plan, self._numbers, self._namespace, outcome), []
        for parameter, argument in zip(plan.parameters, work.args, strict=True):
            if isinstance(argument, ast.Name) and parameter not in plan.body.assigned:
                inner.aliases[parameter] = self._text(argument)
            else:
                lines.append(f"{inner.rename(parameter)} = {self._text(argument)}")
        return [*lines, *inner.lines()]

    def _text(self, node: ast.AST) -> str:
        return _MARKED.sub(self._fill, _with_names_marked(node))

    def _fill(self, mark: re.Match[str]) -> str:
        name, test = mark.groups()
        if not test:
            return self.rename(name)
        if name in self._bound:
            return str((self._bound[name] == CONSTANTS[None]) == (test == " is None"))
        return f"({self.rename(name)}{test})"


@cache
def _with_names_marked(node: ast.AST) -> str:
    return ast.unparse(_Marker().visit(ast.parse(ast.unparse(node))))


class _Marker(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Name(f"«{node.id}»", node.ctx)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Whether a bound name is None is known as it is copied."""
        match node:
            case ast.Compare(ast.Name(), [ast.Is() | ast.IsNot()], [ast.Constant(None)]):
                return ast.Name(f"«{ast.unparse(node)}»", ast.Load())
        return self.generic_visit(node)
