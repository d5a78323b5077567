"""The jobs, reservations and amounts in a sentence, kept as fields until its reader is known.

A sentence is stored, and is quoted by other sentences, long before anyone reads it. So it holds a
field such as <<job:7,8>> in place of the words "jobs 7, 8". `written` puts in the words that the
reader may see, and how the rest of the sentence is worded cannot change that.
"""

import re
from collections.abc import Callable, Iterable
from typing import Literal
from urllib.parse import quote, unquote

Kind = Literal["job", "reservation", "amount"]
MaySee = Callable[[str, str], bool]  # given a field's kind, and one of its values

# It has no character that JSON escapes, and it also matches a field that was cut short.
_FIELD = re.compile(r"<<(job|reservation|amount):([\w.~%,-]*)>?>?", re.ASCII)


def private(kind: Kind, *values: object) -> str:
    """Returns the field for "job 7", "the reservation R" or, after a noun, " of 5 USD"."""
    listed = ",".join(quote(str(value), safe="", errors="surrogatepass") for value in values)
    return f"<<{kind}:{listed}>>"


def written(
    text: str, may_see: MaySee = lambda *_: True, escape: Callable[[str], str] = str
) -> str:
    """Replaces each field with words. By default the reader may see everything."""

    def words(field: re.Match[str]) -> str:
        kind, values = field[1], list(_values(field[2]))
        shown = all(may_see(kind, value) for value in values)
        return escape(_words(kind, values, shown))

    return _FIELD.sub(words, text) if "<<" in text else text


def _values(listed: str) -> Iterable[str]:
    for value in listed.split(","):
        try:
            yield unquote(value, errors="surrogatepass")
        except UnicodeDecodeError:  # It was cut short within a character.
            yield unquote(value)


def _words(kind: str, values: list[str], shown: bool) -> str:
    listed = ", ".join(values)
    if kind == "amount":
        return f" of {listed}" if shown else ""
    if kind == "reservation":
        return f"the reservation {listed}" if shown else "a reservation"
    if len(values) > 1:
        return f"jobs {listed}" if shown else "several jobs"
    return f"job {listed}" if shown else "a job"
