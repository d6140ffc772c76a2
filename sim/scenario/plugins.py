"""Users' own code: loading it, and telling its errors from ours."""

import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from os import PathLike
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from sim.errors import InputError
from sim.scenario.base import REGISTERED

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINTS = "windtunnel.plugins"

_OURS = {"sim", "numpy", "prometheus_client", "pydantic", "pydantic_core", "simpy"}
_NOT_THE_USERS = sys.stdlib_module_names | _OURS
_loaded: dict[Path, bytes] = {}


def load_files(files: Iterable[str | PathLike[str]]) -> None:
    """Run each Python file, unless it has already run as it now stands."""
    for file in files:
        path = Path(file).resolve()
        if path.suffix != ".py" or not path.is_file():
            raise InputError(f"{file}: there is no such Python file to load as a plugin.")
        source = path.read_bytes()
        imported = path not in _loaded and str(path) in REGISTERED.values()
        if not imported and _loaded.get(path) != source:
            _execute(path, source, str(file))
        _loaded[path] = source


def _execute(path: Path, source: bytes, shown: str) -> None:
    """As an import would, so that it finds the files beside it, but from no cached bytecode."""
    root, name = path.parent, path.stem
    while (root / "__init__.py").exists() and root.name:
        root, name = root.parent, f"{root.name}.{name}"
    if str(root) not in sys.path:
        sys.path.append(str(root))
    for member, origin in REGISTERED.items():
        if origin == str(path) and member.members.get(member.kind) is member:
            del member.members[member.kind]
    try:
        while not _is_free(name, path):
            name += "_"
        spec = spec_from_file_location(name, path)
        assert spec is not None
        module = sys.modules[name] = module_from_spec(spec)
        exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        _loaded[path] = b""
        raise _users_error(f"{shown}: this plugin could not be loaded.", error) from error


def _is_free(name: str, path: Path) -> bool:
    """Whether a file can be this module without hiding another, as a `queue.py` would."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None) == str(path)
    found = None if "." in name else find_spec(name)
    return found is None or found.origin == str(path)


@cache
def _declared() -> list["EntryPoint"]:
    from importlib.metadata import entry_points

    return sorted(entry_points(group=ENTRY_POINTS), key=lambda each: each.name)


def load_installed() -> None:
    """Import the plugins that installed packages declare."""
    for each in _declared():
        try:
            each.load()
        except Exception as error:
            heading = f'The installed plugin "{each.name}" ({each.value}) could not be loaded.'
            raise _users_error(heading, error) from error


def files_of(classes: Iterable[type[Any]]) -> list[str]:
    """The files, or prompts, that register these classes. Those found unasked are left out."""
    return [
        REGISTERED[each]
        for each in classes
        if each in REGISTERED
        if not any(_package(each.__module__) == _package(entry.module) for entry in _declared())
    ]


def _package(module: str) -> str:
    return module.partition(".")[0]


@contextmanager
def blaming_plugins(heading: str) -> Iterator[None]:
    """Turn an exception that came through users' code into an InputError with their traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as raised:
        # SimPy raises a copy of what a process raised, with the original as its cause.
        for error in filter(None, (raised, raised.__cause__)):
            lacking = isinstance(error, AttributeError) and _is_users(type(error.obj).__module__)
            if lacking or _users_part(error.__traceback__):
                raise _users_error(heading, error) from error
        raise


def _is_users(module: str) -> bool:
    return module == "__main__" or _package(module) not in _NOT_THE_USERS


def _users_part(entry: TracebackType | None) -> TracebackType | None:
    """Code that belongs to no module, such as a dataclass's `__init__`, counts as ours."""
    while entry and not _is_users(entry.tb_frame.f_globals.get("__name__", "sim")):
        entry = entry.tb_next
    return entry


def _users_error(heading: str, error: BaseException) -> InputError:
    if isinstance(error, InputError):
        return InputError(heading, *error.problems)
    lines = traceback.format_exception(type(error), error, _users_part(error.__traceback__))
    return InputError(heading, *"".join(lines).splitlines())
