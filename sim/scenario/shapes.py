"""The former home of `alternatives`."""

from sim.scenario.base import alternatives as alternatives
