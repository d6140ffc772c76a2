"""What all components share: services, resources, the network, nodes, faults, calls and steps."""

from sim.model.run import simulate

__all__ = ["simulate"]
