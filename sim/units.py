"""Quantities as people write them. A parser raises ValueError, saying how to mend the value.

Decimals are converted exactly and rounded once, so `50ms` is the same float as `0.05`.
"""

import math
import re
import unicodedata
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache

LARGEST = 10**18
LONGEST_TEXT = 80

Units = Mapping[str, Fraction | int]


def _units(*groups: tuple[str, Fraction | int]) -> Units:
    return {name: size for names, size in groups for name in names.split()}


_TIME = _units(
    ("ns nanosecond nanoseconds", Fraction(1, 10**9)),
    ("us μs usec microsecond microseconds", Fraction(1, 10**6)),
    ("ms msec msecs millis millisecond milliseconds", Fraction(1, 1000)),
    ("s sec secs second seconds", 1),
    ("m min mins minute minutes", 60),
    ("h hr hrs hour hours", 3600),
    ("d day days", 86_400),
)
# Cloud price lists count 730 hours to the month.
_BILLING = {**_TIME, **_units(("mo month", 730 * 3600), ("y yr year", 8760 * 3600))}
_MULTIPLES = _units(("k K", 10**3), ("M", 10**6), ("G B", 10**9))
_PREFIXES = {
    "": 1,
    **{prefix: 1000**power for power, prefix in enumerate("kmgt", 1)},
    **{f"{prefix}i": 1024**power for power, prefix in enumerate("kmgt", 1)},
}

_NUMBER = r"(?:[0-9]+(?:_[0-9]+)*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]{1,3})?"
_PER = r" ?(?:/|per) ?"
_TERM = re.compile(rf"({_NUMBER}) ?([^\W\d_]+) ?")
_RATE = re.compile(
    rf"({_NUMBER}) ?([kKM]?) ?(?i:(?:req|reqs|requests?|r|ops?|calls?)?{_PER}(.+)|[rqt]p([sm]))"
)
_COST = re.compile(rf"[$€£]? ?({_NUMBER}) ?[$€£]?{_PER}([a-zA-Z]+)")
_DATA = rf"({_NUMBER}) ?(?i:([kmgt]i?)?)(B|b|(?i:bytes?|bits?))"


def _shown(written: object) -> str:
    if isinstance(written, Mapping | list):
        return "a list" if isinstance(written, list) else "a mapping"
    if written is None or isinstance(written, bool):
        return "an empty value" if written is None else str(written).lower()
    if isinstance(written, int) and abs(written) > LARGEST:
        return "the number"
    text = str(written)
    text = text if len(text) <= LONGEST_TEXT else f"{text[:20]}..."
    return f'"{text}"' if isinstance(written, str) else text


def _refuse(written: object, wanted: str) -> ValueError:
    return ValueError(f"{_shown(written)} is not {wanted}.")


def _text(written: object, wanted: str) -> str:
    """What was written, with plain spaces and signs, if it can be a quantity at all."""
    if isinstance(written, bool) or not isinstance(written, str | int | float):
        raise _refuse(written, wanted)
    if isinstance(written, int) and abs(written) > LARGEST:
        raise ValueError("the number is too large.")
    text = " ".join(unicodedata.normalize("NFKC", str(written)).split())
    if len(text) > LONGEST_TEXT or re.search("[²³¹⁰-⁹]", str(written)):
        raise _refuse(written, wanted)
    if re.match(r"\$?[-−] ?\$?[0-9.]", text):
        raise ValueError(f"{_shown(written)} cannot be negative.")
    if re.search(r"[0-9],[0-9]", text):
        raise ValueError(
            f"the comma in {_shown(written)} is ambiguous. Write 1.5 for decimals, and 1500 or"
            " 1_500 for thousands."
        )
    return text.removeprefix("+")


def _with_unit(written: object, noun: str, *units: str) -> tuple[str, str]:
    """The text of a quantity that needs a unit, and the words for what was wanted."""
    wanted = f"{noun}, such as {' or '.join(f'5{unit}' for unit in units)}"
    text = _text(written, wanted)
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} needs a unit, such as {' or '.join(text + u for u in units)}.")
    return text, wanted


def _exact(number: str) -> Fraction:
    return Fraction(Decimal(number))


def _rounded(value: Fraction, written: object) -> float:
    if value > LARGEST:
        raise ValueError(f"{_shown(written)} is too large.")
    if 0 < value < Fraction(1, LARGEST):
        raise ValueError(f"{_shown(written)} is too small.")
    return float(value)


@lru_cache(maxsize=4096)
def _seconds(text: str) -> Fraction | None:
    """The sum of terms in falling units, such as `1h30m`."""
    total, position, last = Fraction(0), 0, math.inf
    while position < len(text):
        term = _TERM.match(text, position)
        size = _TIME.get(term[2].lower()) if term and term[2] != "M" else None
        if not term or not size or size >= last:
            return None
        total, position, last = total + _exact(term[1]) * size, term.end(), float(size)
    return total if text else None


def parse_duration(written: object) -> float:
    """Seconds, from `200ms`, `1.5 s`, `2min` or `1h30m`."""
    text, wanted = _with_unit(written, "a duration", "ms", "s")
    seconds = _seconds(text)
    if seconds is None:
        raise _refuse(written, f"{wanted}. The units are ns, us, ms, s, m, h and d")
    return _rounded(seconds, written)


def parse_rate(written: object) -> float:
    """Per second, from `2000/s`, `2k/s`, `2000 rps`, `120/min` or `100/10s`."""
    text, wanted = _with_unit(written, "a rate", "/s", "/min")
    if match := _RATE.fullmatch(text):
        period = match[3] or match[4].lower()
        if seconds := _TIME.get(period.lower()) or _seconds(period):
            return _rounded(_exact(match[1]) * _MULTIPLES.get(match[2], 1) / seconds, written)
    raise _refuse(written, wanted)


def parse_utilization(written: object) -> float:
    """A share that can pass 100%."""
    return parse_share(written, bounded=False)


def parse_share(written: object, *, bounded: bool = True) -> float:
    """A fraction, from `95%`, `99.9 %` or `0.95`."""
    wanted = "a share, such as 95% or 0.95"
    match = re.fullmatch(rf"({_NUMBER}) ?(%?)", _text(written, wanted))
    if not match:
        raise _refuse(written, wanted)
    share = _exact(match[1]) / (100 if match[2] else 1)
    if share > 1 and (bounded or not match[2]):
        hint = f" Did you mean {match[1]}%?" if not match[2] and share <= 100 else ""
        raise ValueError(f"{_shown(written)} is more than 100%.{hint}")
    return _rounded(share, written)


def parse_cpu(written: object) -> float:
    """Cores, from Kubernetes' `250m`, `0.25` or `2`."""
    wanted = "an amount of CPU, such as 250m or 1.5"
    match = re.fullmatch(rf"({_NUMBER}) ?(m?)", _text(written, wanted))
    if not match:
        raise _refuse(written, wanted)
    return _rounded(_exact(match[1]) / (1000 if match[2] else 1), written)


def parse_cost(written: object) -> float:
    """Per hour, from `0.17/h`, `$0.17/h` or `124/month`. A month is 730 hours."""
    text, wanted = _with_unit(written, "a cost", "/h", "/month")
    match = _COST.fullmatch(text)
    if match and match[2].lower() == "m":
        raise ValueError(f"{_shown(written)} is ambiguous. Write /min or /month.")
    if not match or match[2].lower() not in _BILLING:
        raise _refuse(written, wanted)
    return _rounded(_exact(match[1]) * 3600 / _BILLING[match[2].lower()], written)


def _bytes(match: re.Match[str], written: object) -> float:
    bits = match[3] == "b" or match[3].lower().startswith("bit")
    size = _exact(match[1]) * _PREFIXES[(match[2] or "").lower()]
    return _rounded(size / 8 if bits else size, written)


def _refuse_small_b(match: re.Match[str], written: object, per: str) -> None:
    if match[3] == "b":
        start = f"{match[1]}{(match[2] or '').capitalize()}"
        raise ValueError(
            f"{_shown(written)} is ambiguous. Write {start}B{per} for bytes or {start}bit{per}"
            " for bits."
        )


def parse_size(written: object) -> float:
    """Bytes, from `512B`, `4kB` (4000) or `4KiB` (4096)."""
    text, wanted = _with_unit(written, "a size", "B", "kB")
    match = re.fullmatch(_DATA, text, re.ASCII)
    if not match:
        raise _refuse(written, wanted)
    _refuse_small_b(match, written, "")
    return _bytes(match, written)


def parse_bandwidth(written: object) -> float:
    """Bytes per second, from `100Mbit/s`, `1 Gbps` or `12.5MB/s`."""
    text, wanted = _with_unit(written, "a bandwidth", "Mbit/s", "MB/s")
    match = re.fullmatch(rf"{_DATA}(ps|{_PER}(?:s|sec|second))", text, re.ASCII)
    if not match:
        raise _refuse(written, wanted)
    if match[4] != "ps":
        _refuse_small_b(match, written, "/s")
    return _bytes(match, written)


def parse_count(written: object) -> int:
    """A whole number, from `100_000`, `1e6`, `10k` or `2M`."""
    wanted = "a whole number, such as 4, 100_000 or 10k"
    match = re.fullmatch(rf"({_NUMBER}) ?([kKMGB]?)", _text(written, wanted))
    number = _exact(match[1]) * _MULTIPLES.get(match[2], 1) if match else None
    if number is None or number.denominator != 1:
        raise _refuse(written, wanted)
    _rounded(number, written)
    return int(number)


def _plain(number: Decimal) -> str:
    return f"{number.normalize():f}"


def _spell(value: float, units: Units, plain: str) -> str:
    """In the first unit that gives a short number of at least 1, or else in `plain`."""
    for name, size in units.items():
        number = Decimal(f"{float(value / size):.6g}")
        if number >= 1 and float(Fraction(number) * size) == value:
            return _plain(number) + name
    return _plain(Decimal(repr(float(value)))) + plain


def dump_duration(seconds: float) -> str:
    whole = {name: _TIME[name] for name in ("h", "m") if seconds % _TIME[name] == 0}
    if 1e-4 <= seconds < 1:
        return _plain(Decimal(repr(float(seconds))) * 1000) + "ms"
    return _spell(seconds, {**whole, **{name: _TIME[name] for name in ("s", "us", "ns")}}, "s")


def dump_rate(per_second: float) -> str:
    if per_second == round(per_second, 3):
        return _spell(per_second, {}, "/s")
    return _spell(per_second, {f"/{u}": 1 / Fraction(_TIME[u]) for u in ("s", "min", "h")}, "/s")


def dump_share(share: float) -> str:
    return _plain(Decimal(repr(float(share))) * 100) + "%"


def dump_cpu(cores: float) -> str:
    return _plain(Decimal(repr(float(cores))) * 1000) + "m"


def dump_cost(per_hour: float) -> str:
    longer: Units = {} if per_hour == round(per_hour, 6) else {"/month": Fraction(1, 730)}
    return _spell(per_hour, longer, "/h")


def dump_size(size: float) -> str:
    whole = {
        f"{prefix}B": _PREFIXES[prefix.lower()]
        for prefix in ("T", "Ti", "G", "Gi", "M", "Mi", "k", "Ki")
        if size % _PREFIXES[prefix.lower()] == 0
    }
    return _spell(size, whole, "B")


def dump_bandwidth(bytes_per_second: float) -> str:
    bits = {f"{prefix}bit/s": Fraction(_PREFIXES[prefix.lower()], 8) for prefix in "GMk"}
    return _spell(bytes_per_second, bits, "B/s")


def _digits(value: float) -> str:
    """Three significant digits, but every digit before the point."""
    return f"{value:,.0f}" if abs(value) >= 100 else _plain(Decimal(f"{value:.3g}"))


def format_duration(seconds: float) -> str:
    """For display, to three significant digits."""
    if not math.isfinite(seconds):
        return format_value(seconds, "number")
    size = abs(float(f"{seconds:.3g}"))
    scales = ((7200, "h"), (600, "min"), (1, "s"), (1e-3, "ms"), (1e-6, "μs"), (5e-324, "ns"))
    unit = next((unit for least, unit in scales if size >= least), "s")
    return _digits(float(seconds / _TIME[unit])) + unit.replace("μ", "µ")


def _format_share(share: float) -> str:
    percent = round(100 * share, 10) + 0.0  # A sum of shares is out in its last digits.
    if not 99 < percent < 100:
        return f"{_digits(percent)}%"
    # Near 100% the shortfall is what matters, so it keeps two digits of its own.
    decimals = 1 - math.floor(math.log10(100 - percent))
    return _plain(Decimal(f"{percent:.{decimals}f}")) + "%"


def _format_size(size: float) -> str:
    rounded = abs(float(f"{size:.3g}"))
    prefix = next((each for each in "TGMk" if rounded >= _PREFIXES[each.lower()]), "")
    return f"{_digits(size / _PREFIXES[prefix.lower()])}{prefix}B"


def format_value(value: float, unit: str) -> str:
    """A metric's value for display. `unit` is a `sim.scenario.metrics.Unit`."""
    if not math.isfinite(value):
        return "no data" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if unit == "seconds":
        return format_duration(value)
    if unit == "fraction":
        return _format_share(value)
    if unit in ("bytes", "bytes_per_second"):
        return _format_size(value) + ("" if unit == "bytes" else "/s")
    return _digits(value) + {"per_second": "/s", "per_hour": "/h"}.get(unit, "")
