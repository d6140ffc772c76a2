"""Sharded, replicated databases."""
