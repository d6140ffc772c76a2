"""Scenario files: the schema, loading, overrides and the SLO grammar."""
