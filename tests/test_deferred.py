import subprocess
import sys

import pytest

FIRST_USE = """
from {module} import {base}

class Model({base}):
    size: int

def first_use():
    size = 0
    closure = lambda: size
    return [Model(size=size) for size in (1, 2)]

assert not Model.__pydantic_complete__
print(*first_use())
"""

BASES = [("sim.results.document", "Part"), ("sim.scenario.base", "Settings")]


@pytest.mark.parametrize(("module", "base"), BASES)
def test_a_model_can_be_first_used_in_a_comprehension(module, base):
    """In a process of its own, since the failure is a segmentation fault on Python 3.13.0."""
    script = FIRST_USE.format(module=module, base=base)
    ran = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout) == (0, "size=1 size=2\n"), ran.stderr
