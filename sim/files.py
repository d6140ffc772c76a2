"""Telling that a file has changed, and writing so that a failure leaves the old ones whole."""

import os
from collections.abc import Mapping
from pathlib import Path


def file_version(path: Path) -> tuple[int, int]:
    """For the key of a cache of what was read from it."""
    status = path.stat()
    return status.st_mtime_ns, status.st_size


def write_atomically(path: Path, data: bytes | str) -> None:
    write_together({path: data})


def write_together(files: Mapping[Path, bytes | str]) -> None:
    """Replaces none until all are on the disk, so that a full one never mixes old with new."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.tmp") for path in files}
    for path in files:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        for path, data in files.items():
            drafts[path].write_bytes(data.encode() if isinstance(data, str) else data)
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
