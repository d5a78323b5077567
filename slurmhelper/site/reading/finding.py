"""What a check of a site found."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    level: Literal["ok", "warning", "error"]
    check: str
    message: str
    fix: str | None = None

    def __str__(self) -> str:
        return f"{self.message}: {self.fix}" if self.fix else self.message


def or_ok(findings: Iterable[Finding], check: str, message: str) -> list[Finding]:
    return list(findings) or [Finding("ok", check, message)]


def note(message: str) -> Finding:
    """Where we depart from a setting of the site's, so that our nodes work."""
    return Finding("ok", "site", message)


def warning(message: str, fix: str) -> Finding:
    return Finding("warning", "site", message, fix)


def refusal(message: str, fix: str) -> Finding:
    return Finding("error", "site", message, fix)
