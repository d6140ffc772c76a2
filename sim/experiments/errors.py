"""What can end a command's runs early, other than a bug."""

from sim.errors import InputError


class WorkerLostError(RuntimeError):
    """A process or a cluster went away. The message is one line for the user."""


class TooMuchWorkError(InputError):
    """A command has done the most work that one may. Its finished runs stay saved."""
