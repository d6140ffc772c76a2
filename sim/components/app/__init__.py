"""Stateless application nodes."""
