"""The built-in types of component. Importing this registers them, as importing a plugin would.

Each folder has its settings and metrics, its model and its remedies. Settings import the other two
only when asked, so that checking a file loads no simulator.
"""

from importlib import import_module

for _folder in ("app", "balancer", "cache", "queue", "store", "table"):
    import_module(f"{__name__}.{_folder}.settings")
