"""Durations, sizes, names and paths, as people type them."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, PlainSerializer, ValidationInfo

from slurmhelper import hostlist

_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_TERM = re.compile(rf"({_NUMBER}) ?([a-z]+) ?")
_UNITS = {
    spelling: unit
    for unit, spellings in {
        "ms": "ms",
        "s": "s sec secs second seconds",
        "m": "m min mins minute minutes",
        "h": "h hr hrs hour hours",
        "d": "d day days",
    }.items()
    for spelling in spellings.split()
}
_CLOCK = re.compile(r"(?:([0-9]{1,6})-)?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9])")
_MEBIBYTES = {"m": 1, "g": 1024, "t": 1024 * 1024}
_SIZE = re.compile(rf"({_NUMBER}) ?([mgt])(?:i?b|i)?")
_SIGNALS = ("HUP", "INT", "QUIT", "ALRM", "TERM", "USR1", "USR2", "URG", "CONT", "XCPU")
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,39}")
_NODE = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")


def shown(value: object) -> str:
    """A value as it is quoted in a complaint."""
    if isinstance(value, dict | list):
        return "a section" if isinstance(value, dict) else "a list"
    text = "an empty value" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."


def parse_duration(value: object) -> float:
    """Seconds, from `300`, `300s`, `5m`, `1h30m`, `00:05:00` or `1-00:00:00`."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if clock := _CLOCK.fullmatch(text):
        days, hours, minutes, seconds = (int(part or 0) for part in clock.groups())
        return float(((days * 24 + hours) * 60 + minutes) * 60 + seconds)
    if re.fullmatch(r"[0-9]+:[0-9]+", text):
        raise ValueError(f"{text} could be minutes or hours: write it as 5m, 5h or 00:05:00")
    terms = _TERM.findall(text) if len(text) < 100 else []
    if terms and not _TERM.sub("", text) and all(unit in _UNITS for _, unit in terms):
        return sum(float(number) * _SECONDS[_UNITS[unit]] for number, unit in terms)
    raise ValueError(f"expected a duration such as 300s, 5m or 00:05:00, not {shown(value)}")


def parse_memory(value: object) -> int:
    """MiB, from `16G`, `16GiB` or `16384M`. Units are binary, as in Slurm."""
    text = str(value).strip().lower()
    if re.fullmatch(_NUMBER, text):
        raise ValueError(f"{text} has no unit: write {text}M or {text}G")
    size = _SIZE.fullmatch(text)
    if not size or (mebibytes := int(Decimal(size[1]) * _MEBIBYTES[size[2]])) < 1:
        raise ValueError(f"expected a size such as 16G or 16384M, not {shown(value)}")
    return mebibytes


def parse_amount(value: object) -> float:
    """Money, from `1200` or `0.39`."""
    text = str(value).strip()
    if re.fullmatch(r"[0-9.]*[0-9],[0-9][0-9,.]*", text):
        raise ValueError(f"the comma in {text[:60]} is ambiguous: write 1200 or 1.2")
    if not re.fullmatch(r"(?:[0-9]{1,12}(?:\.[0-9]*)?|\.[0-9]+)(?:e-[0-9]{1,2})?", text):
        raise ValueError(f"expected an amount such as 0.39, with no currency, not {shown(value)}")
    return float(text)


def parse_moment(value: object) -> float:
    """Seconds since the epoch, from a time such as `2027-01-31T18:00:00Z`."""
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        example = "2027-01-31T18:00:00Z"
        raise ValueError(f"expected a time such as {example}, not {shown(value)}") from None
    if moment.tzinfo is None:
        raise ValueError(f"{value} could be in any time zone: end it with Z or an offset")
    return moment.timestamp()


def _signal(value: object) -> str:
    name = str(value).strip().upper().removeprefix("SIG")
    if name not in _SIGNALS:
        raise ValueError(f"expected one of {', '.join(_SIGNALS)}, not {shown(value)}")
    return name


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{seconds / _SECONDS[unit]:.15g}{unit}"
    return f"{seconds:.15g}s"


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("expected a duration above zero")
    return seconds


def parse_idle_timeout(value: object) -> float | Literal["auto", "never"]:
    word = lowered(value)
    if word == "auto":
        return "auto"
    if word == "never":
        return "never"
    try:
        return parse_duration(value)
    except ValueError as error:
        raise ValueError(f"{error}; `auto` and `never` work too") from None


def _idle_timeout(value: object) -> float | str:
    parsed = parse_idle_timeout(value)
    return parsed if isinstance(parsed, str) else _positive(parsed)


def _interval_or_never(value: object) -> float | str:
    if lowered(value) == "never":
        return "never"
    try:
        return _positive(parse_duration(value))
    except ValueError as error:
        raise ValueError(f"{error}; `never` works too") from None


def _name(text: str) -> str:
    # Names go into Slurm's configuration, Lua, file names and MQTT topics as they are.
    if not _NAME.fullmatch(text):
        raise ValueError(
            f"expected a letter, then up to 39 letters, digits, - or _, not {text[:60]!r}"
        )
    return text


def _node_names(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("expected a hostlist such as atlas[01-04]")
    names = hostlist.expand(",".join(items))
    for name in names:
        if not _NODE.fullmatch(name) or name.upper() in ("ALL", "DEFAULT"):
            raise ValueError(f"expected node names of letters, digits, -, _ or ., not {name!r}")
    return tuple(names)


def _absolute(path: Path, info: ValidationInfo) -> Path:
    """Relative paths start at the file that names them, whatever the working directory."""
    if not str(path).isprintable():
        raise ValueError(f"expected a path without control characters, not {str(path)!r}")
    folder: Path = (info.context or {}).get("folder", Path.cwd())
    return folder / path


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


AnyCase = BeforeValidator(lowered)
Duration = Annotated[float, BeforeValidator(parse_duration)]
Interval = Annotated[Duration, AfterValidator(_positive)]
IntervalOrNever = Annotated[float | Literal["never"], BeforeValidator(_interval_or_never)]
IdleTimeout = Annotated[float | Literal["auto", "never"], BeforeValidator(_idle_timeout)]
Memory = Annotated[int, BeforeValidator(parse_memory), PlainSerializer(lambda size: f"{size}M")]
Amount = Annotated[float, BeforeValidator(parse_amount)]
Moment = Annotated[
    float,
    BeforeValidator(parse_moment),
    PlainSerializer(lambda seconds: datetime.fromtimestamp(seconds, UTC).isoformat()),
]
Signal = Annotated[str, BeforeValidator(_signal)]
Name = Annotated[str, AfterValidator(_name)]
NodeNames = Annotated[tuple[str, ...], BeforeValidator(_node_names), PlainSerializer(hostlist.fold)]
FilePath = Annotated[Path, AfterValidator(_absolute)]
