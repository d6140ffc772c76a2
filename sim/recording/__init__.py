"""Counters, histograms, traces and the consistency checker: what a run leaves behind."""
