"""The most that a scenario may ask for. Each limit lies well above real use."""

MOST_FILE_BYTES = 1_000_000
MOST_NESTING = 50
MOST_VALUES = 100_000
"""In a file, with its aliases expanded."""
MOST_TEXT = 10_000_000
"""Characters in a file's values, with its aliases expanded."""
LONGEST_NAME = 100
MOST_VARIANTS = 200
MOST_PARTS = 1_000
"""Clients, and likewise components."""
MOST_EVENTS = 1_000
MOST_REPEATS = 2_000
"""Of one `set` event with `every`."""
LONGEST_DURATION = 10 * 365 * 86_400.0
"""Beyond this, a float no longer tells times a microsecond apart with digits to spare."""
MOST_WINDOWS = 100_000
MOST_NODES = 100_000
"""Of all components together."""
MOST_READINGS = 50_000_000
"""Windows times nodes, where each component and each endpoint of a client counts as 20 more."""
MOST_ENTRIES = 10_000_000
"""Held by one component's nodes: points on hash rings, a balancer's targets, repeated steps."""
MOST_CALL_DEPTH = 50
MOST_RATE_CHANGES = 200_000
"""Of one client's rate in a run."""
MOST_STEPS_PER_REQUEST = 1_000_000
MOST_WORK = 10_000_000_000
"""Calls, steps, probes and random faults in one run."""
MOST_STEPS_ASIDE = 5_000_000
"""For a lead-in, further runs or a longer run that nobody asked for: some ten seconds."""
MOST_STEPS_TENFOLD = 200_000_000
"""For a run of ten times the duration, which a pass promises."""
MOST_RUNS = 100_000
"""Of all the variants or points of one command."""
MOST_WORK_IN_ALL = 100 * MOST_WORK
"""In those runs together."""
MOST_PROBLEMS_SHOWN = 50
