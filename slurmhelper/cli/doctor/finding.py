"""What a check found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    check: str
    message: str
    fix: str | None = None


def or_ok(findings: Iterable[Finding], check: str, message: str) -> list[Finding]:
    return list(findings) or [Finding("ok", check, message)]
