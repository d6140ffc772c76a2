import gzip
import os
from pathlib import Path

import pytest


@pytest.fixture
def write(tmp_path):
    """Saves text, lines or bytes to a file, gzipped if its name says so."""

    def save(content, name="data.csv"):
        if not isinstance(content, str | bytes):
            content = "".join(f"{line}\n" for line in content)
        data = content.encode() if isinstance(content, str) else content
        path = tmp_path / name
        path.write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return path

    return save


@pytest.fixture
def samples():
    if "SIM_SAMPLES" not in os.environ:
        pytest.skip("SIM_SAMPLES does not name a folder of public sample files")
    return Path(os.environ["SIM_SAMPLES"])
