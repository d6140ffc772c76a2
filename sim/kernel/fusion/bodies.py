"""Which functions can be copied into their callers, and what each of them calls."""

import ast
import inspect
import linecache
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, partial
from types import CodeType
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
Call = tuple[str, str | None, int]
"""A name, the method of it that is called, if any, and the number of arguments."""

Definitions = dict[tuple[str, int], list[list[ast.stmt]]]
"""The statements of functions, by name and first line."""

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.comprehension, ast.ClassDef, ast.Nonlocal, ast.Global)
_BLOCKS = (ast.Try, ast.With, ast.Match, ast.Import, ast.ImportFrom)
_BODIES: dict[int, "Body"] = {}


def fusible(function: F) -> F:
    """Let `fuse` copy this function, and those that it defines.

    A copy keeps the values that its closure and its globals had, so none may be assigned later.
    """
    file = function.__code__.co_filename
    if file != function.__globals__.get("__file__"):
        return function  # It came from a .pyc alone, and what is at that path may be other code.
    # Read now, since the file may have changed by the time that a model is built.
    linecache.checkcache(file)
    lines, codes = linecache.getlines(file, function.__globals__), [function.__code__]
    definitions = cache(partial(_definitions, lines, function.__code__.co_firstlineno))
    for code in codes if lines else ():
        codes += [each for each in code.co_consts if isinstance(each, CodeType)]
        _BODIES[id(code)] = Body(code, function.__globals__, definitions)
    return function


def _definitions(lines: list[str], first: int) -> Definitions:
    """Those of the function that begins at this line, and of each function within it."""
    tree = ast.parse(textwrap.dedent("".join(inspect.getblock(lines[first - 1 :]))))
    found: Definitions = defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, ast.Lambda):
            found["<lambda>", first + node.lineno - 1].append([ast.Return(node.body)])
        elif isinstance(node, ast.FunctionDef):
            line = min([node.lineno, *(each.lineno for each in node.decorator_list)])
            found[node.name, first + line - 1].append(node.body)
    return found


def body_of(function: object) -> "Body | None":
    """None for what must be called as it is."""
    body = _BODIES.get(id(getattr(function, "__code__", None)))
    return body if body and body.is_simple else None


def delegated(statement: ast.AST, in_generator: bool) -> ast.expr | None:
    """The work that a statement hands over to. A plain function does so by returning it."""
    match statement:
        case ast.Return(work) if not in_generator:
            return work
        case (
            ast.Return(ast.YieldFrom(work))
            | ast.Expr(ast.YieldFrom(work))
            | ast.Assign([ast.Name()], ast.YieldFrom(work))
        ):
            return work
    return None


def call_of(work: ast.expr) -> Call | None:
    """None unless `work` is a call by name with plain arguments."""
    match work:
        case ast.Call(args=given) if any(isinstance(each, ast.Starred) for each in given):
            return None
        case ast.Call(ast.Name(name), given, []):
            return name, None, len(given)
        case ast.Call(ast.Attribute(ast.Name(name), method), given, []):
            return name, method, len(given)
    return None


def _choices(work: ast.expr) -> Iterator[ast.expr]:
    if isinstance(work, ast.IfExp):
        yield from (*_choices(work.body), *_choices(work.orelse))
    else:
        yield work


class Body:
    """The source of one function, studied when it is first needed."""

    def __init__(
        self, code: CodeType, module: dict[str, Any], definitions: Callable[[], Definitions]
    ) -> None:
        self.code = code
        self.module = module
        self.is_generator = bool(code.co_flags & inspect.CO_GENERATOR)
        self.parameters = code.co_varnames[: code.co_argcount]
        self._definitions = definitions

    @property
    def _candidates(self) -> list[list[ast.stmt]]:
        """More than one where lambdas share a line."""
        return self._definitions()[self.code.co_name, self.code.co_firstlineno]

    @property
    def statements(self) -> list[ast.stmt]:
        return self._candidates[0]

    @cached_property
    def _nodes(self) -> list[ast.AST]:
        return [node for statement in self.statements for node in ast.walk(statement)]

    @cached_property
    def loops(self) -> list[ast.AST]:
        return [node for node in self._nodes if isinstance(node, ast.For | ast.While)]

    @cached_property
    def is_simple(self) -> bool:
        """Whether a copy needs only new names, and a `break` for each `return`."""
        code = self.code
        return not (
            len(self._candidates) != 1
            or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
            or code.co_kwonlyargcount
            or "__class__" in code.co_freevars
            or any(isinstance(node, _SCOPES + _BLOCKS) for node in self._nodes)
            or any(isinstance(node, ast.Return) for each in self.loops for node in ast.walk(each))
        )

    @cached_property
    def assigned(self) -> set[str]:
        names = (node for node in self._nodes if isinstance(node, ast.Name))
        return {name.id for name in names if not isinstance(name.ctx, ast.Load)}

    @cached_property
    def calls(self) -> Counter[Call]:
        """What it hands over to, and in how many places."""
        works = filter(None, (delegated(node, self.is_generator) for node in self._nodes))
        calls = filter(None, (call_of(each) for work in works for each in _choices(work)))
        return Counter(call for call in calls if call[0] not in self.assigned)
