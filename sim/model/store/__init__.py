"""Stores and tables: where data comes to rest."""

from sim.model.store.database import Store
from sim.model.store.table import Table

__all__ = ["Store", "Table"]
