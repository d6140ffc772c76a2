"""What can go wrong with a run that is neither bad input nor a bug."""


class WorkerLostError(RuntimeError):
    """A process or a cluster went away. The message is one line for the user."""
