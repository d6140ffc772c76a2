"""Windtunnel tests a system design before it is built."""
