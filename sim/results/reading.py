"""Reading a result.json back."""

from pathlib import Path

from pydantic import ValidationError

from sim.errors import InputError
from sim.results.document import CHECKSUM, Document, with_checksum

MOST_CHARACTERS = 500_000_000


def is_as_written(path: Path) -> bool:
    """Whether a result.json that could be read is unchanged since Windtunnel wrote it."""
    text = path.read_text(encoding="utf-8-sig").strip()
    return text == with_checksum(text.rpartition(CHECKSUM)[0])


def read_document(path: Path | str) -> Document:
    """Read a result.json. Raises `InputError` if it is not one."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MOST_CHARACTERS + 1)
        if len(text) > MOST_CHARACTERS:
            raise InputError(f"{path}: is longer than {MOST_CHARACTERS:,} characters.")
        return Document.model_validate_json(text)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as UTF-8.") from None
    except ValidationError as error:
        first = error.errors()[0]
        where = "".join(f"{part}: " for part in first["loc"][-1:])
        raise InputError(f"{path}: not a result.json of format 1: {where}{first['msg']}") from None
