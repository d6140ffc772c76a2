"""Sorts files into traces and manifests, and reads each whole."""

import codecs
import glob
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Raw, Struct
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from sim.calibration.source import FilePath, Source
from sim.calibration.traces import jaeger, otlp, zipkin
from sim.calibration.traces.spans import Span
from sim.errors import InputError

MOST_SPANS = 5_000_000
MOST_BYTES = 600_000_000
"""Of one JSON document, or one line of JSON lines: it is held in memory."""
MOST_MANIFEST_BYTES = 5_000_000
_FORMATS = "OTLP JSON or JSON lines, Jaeger's JSON, Zipkin's JSON (v2), or Kubernetes manifests"
_SUFFIXES = (".json", ".jsonl", ".ndjson", ".gz", ".yaml", ".yml")


class _Export(Struct, rename="camel"):
    """The top of any format. Its parts are decoded one by one, to spare memory."""

    resource_spans: list[Raw] | None = None
    batches: list[Raw] | None = None
    result: "_Export | None" = None
    trace: "_Export | None" = None
    data: Raw = Raw()
    spans: Raw = Raw()
    trace_id: str | None = None
    api_version: str | None = None


_EXPORT = msgspec.json.Decoder(_Export | list[Raw])
_OTLP = msgspec.json.Decoder(otlp.ResourceSpans), otlp.spans
_JAEGER = msgspec.json.Decoder(jaeger.Trace), jaeger.spans
_ZIPKIN = msgspec.json.Decoder(zipkin.ZipkinSpan | list[zipkin.ZipkinSpan]), zipkin.spans


@dataclass
class Inputs:
    traces: dict[int, list[Span]] = field(default_factory=lambda: defaultdict(list))
    spans: int = 0
    manifests: list[dict[str, Any]] = field(default_factory=list)


def read_inputs(files: FilePath | Iterable[FilePath]) -> Inputs:
    """A folder stands for the files in it."""
    inputs = Inputs()
    for source in map(Source, _paths([files] if isinstance(files, str | PathLike) else files)):
        if "\0" in source.head[0]:
            raise source.error(f"this is not UTF-8 text. These are read: {_FORMATS}.")
        with source.binary() as file:
            if source.head[0].lstrip()[:1] in "{[":
                _read_json(source, file, inputs)
            else:
                inputs.manifests += _manifests(source, file.read(MOST_MANIFEST_BYTES + 1))
    if not inputs.spans:
        raise InputError(f"The files hold no spans. These are read: {_FORMATS}.")
    return inputs


def _paths(files: Iterable[FilePath]) -> list[Path]:
    found: list[Path] = []
    for path in map(Path, files):
        if path.is_dir():
            found += sorted(each for each in path.iterdir() if each.suffix.lower() in _SUFFIXES)
        else:  # Not every shell expands a pattern.
            matches = [] if path.exists() else sorted(glob.glob(str(path)))
            found += [*map(Path, matches)] or [path]
    return list(dict.fromkeys(found))


def _read_json(source: Source, file: IO[bytes], inputs: Inputs) -> None:
    traces = inputs.traces
    for line, text in _documents(source, file):
        try:
            export = _EXPORT.decode(text)
            if isinstance(export, _Export) and export.api_version:
                inputs.manifests += _manifests(source, text)
                continue
            for span in _spans(export, text):
                traces[span.trace].append(span)
                inputs.spans += 1
                if inputs.spans > MOST_SPANS:
                    raise source.error(f"there are over {MOST_SPANS:,} spans. Export less time.")
        except InputError:
            raise
        except (ValueError, RecursionError) as error:
            if "truncated" in str(error) or not text.rstrip().endswith((b"}", b"]")):
                raise source.error("the file is cut off here. Export it again.", line) from None
            problem = f"this is not in a known format ({error}). These are read: {_FORMATS}."
            raise source.error(problem, line) from None


def _documents(source: Source, file: IO[bytes]) -> Iterator[tuple[int | None, bytes]]:
    """Each line, if the first is whole JSON. Otherwise the file."""

    def within_limit(text: bytes) -> bytes:
        if len(text) > MOST_BYTES:
            raise source.error(f"it holds over {MOST_BYTES:,} bytes in one piece. Use JSON lines.")
        return text.removeprefix(codecs.BOM_UTF8)

    texts = map(within_limit, iter(lambda: file.readline(MOST_BYTES + 1), b""))
    lines = ((number, text) for number, text in enumerate(texts, 1) if not text.isspace())
    first = next(lines)
    try:
        msgspec.json.decode(first[1], type=Raw)
    except (ValueError, RecursionError):
        del first
        file.seek(0)
        yield None, within_limit(file.read(MOST_BYTES + 1))
    else:
        yield from chain([first], lines)


def _spans(export: _Export | list[Raw], text: bytes) -> Iterator[Span]:
    reader: tuple[msgspec.json.Decoder[Any], Callable[[Any], Iterator[Span]]]
    parts: Iterable[Raw | bytes]
    if isinstance(export, list):
        if export and _is_export(_EXPORT.decode(export[0])):
            return chain.from_iterable(_spans(_EXPORT.decode(e), bytes(e)) for e in export)
        reader, parts = _ZIPKIN, export
    elif inner := export.result or export.trace:
        return _spans(inner, text)
    elif (batches := export.resource_spans or export.batches) or text.strip() == b"{}":
        reader, parts = _OTLP, batches or ()
    elif export.data:
        reader, parts = _JAEGER, msgspec.json.decode(export.data, type=list[Raw] | None) or ()
    elif export.spans or export.trace_id:
        reader, parts = _JAEGER if export.spans else _ZIPKIN, [text]
    elif export.resource_spans is None:
        raise ValueError("it has no resourceSpans, data or spans")
    else:
        return iter(())
    return chain.from_iterable(map(reader[1], map(reader[0].decode, parts)))


def _is_export(item: _Export | list[Raw]) -> bool:
    """Of an array's item, which is otherwise Zipkin's span or trace."""
    if isinstance(item, list):
        return False
    parts = item.batches, item.result, item.trace, item.data, item.spans
    return item.resource_spans is not None or any(parts)


def _manifests(source: Source, text: bytes) -> list[dict[str, Any]]:
    if len(text) > MOST_MANIFEST_BYTES:
        raise source.error(
            f"this is no JSON, and manifests may have {MOST_MANIFEST_BYTES:,} bytes."
        )
    try:
        documents = [each for each in YAML(typ="safe", pure=True).load_all(text) if each]
    except (YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = f"this is neither JSON nor YAML. These are read: {_FORMATS}."
        raise source.error(problem, mark and mark.line + 1) from None
    if not all(isinstance(each, dict) and "kind" in each for each in documents):
        raise source.error(f"this is not in a known format. These are read: {_FORMATS}.")
    lists = (
        each.get("items") if str(each["kind"]).endswith("List") else [each] for each in documents
    )
    return [item for items in lists if isinstance(items, list) for item in items]
