"""Takes a design that holds users' code to another process."""

import marshal
import pickle
import site
import sys
import sysconfig
from contextlib import ExitStack
from io import BytesIO
from types import CodeType, ModuleType
from typing import Any

from sim.errors import InputError
from sim.scenario.design import Design


class UnportableError(InputError):
    """The design can run only in the process that loaded it. The message says why."""

    def warn(self) -> None:
        told = f"The runs stay in this process: a plugin cannot be copied ({self})."
        print(told, file=sys.stderr)


SerializedDesign = bytes | UnportableError


def serialize(design: Design) -> SerializedDesign:
    """Code that is not installed travels as it is in memory, with the globals that it uses.

    So no file is read again, and a script, a test module and a notebook are all alike.
    """
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, obj: object) -> Any:
            """cloudpickle's own way drops a function's file name, which tracebacks need."""
            if isinstance(obj, CodeType):
                return marshal.loads, (marshal.dumps(obj),)
            return super().reducer_override(obj)

    with ExitStack() as stack:
        for module in _not_installed():
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value():
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            Pickler(buffer := BytesIO()).dump(design)
        except Exception as error:
            return UnportableError(str(error))
    return buffer.getvalue()


def deserialize(serialized: SerializedDesign) -> Design:
    if isinstance(serialized, UnportableError):
        raise serialized
    try:
        design: Design = pickle.loads(serialized)
    except Exception as error:
        raise UnportableError(str(error)) from None
    return design


def _not_installed() -> list[ModuleType]:
    installed = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    return [
        module
        for name, module in list(sys.modules.items())
        if type(module) is ModuleType and module.__name__ == name
        if name.partition(".")[0] != "sim"
        if (file := vars(module).get("__file__") or "").endswith(".py")
        if not file.startswith(installed)
    ]
