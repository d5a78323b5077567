"""squeue's text, with fields that users can set to anything."""

import re
import secrets
from collections.abc import Sequence

from slurmhelper.slurm.commands import Commands
from slurmhelper.slurm.errors import SlurmError

_UNITS = {"K": 1 / 1024, "": 1, "M": 1, "G": 1024, "T": 1024**2, "P": 1024**3}


class Squeue:
    def __init__(self, slurm: Commands, fields: Sequence[str]) -> None:
        self.fields = fields
        self._slurm = slurm
        # No user can guess these, or see them: they reach squeue through its environment.
        self.delimiter, self._end = (f"x{secrets.token_hex(6)}" for _ in range(2))
        self._settings = {
            "SQUEUE_FORMAT2": ",".join(f"{each}:{self.delimiter}" for each in fields) + self._end,
            "SLURM_TIME_FORMAT": "%s",
            "SLURM_BITSTR_LEN": "0",  # An array's tasks are not cut short.
        }

    async def rows(self, *options: str, timeout: float | None = None) -> list[str]:
        """All of them, or it raises SlurmError."""
        text = await self._slurm.run(
            "squeue", "--all", "--noheader", *options, settings=self._settings, timeout=timeout
        )
        *rows, rest = text.split(f"{self._end}\n")
        if rest.strip():
            raise SlurmError("squeue's answer is cut short, or not in the form that was asked for")
        return rows

    def cells(self, row: str) -> list[str]:
        if len(cells := row.split(self.delimiter)[:-1]) != len(self.fields):
            raise SlurmError("squeue's answer is not in the form that was asked for")
        return cells


def megabytes(text: str) -> int:
    found = re.fullmatch(r"([0-9.]+)([KMGTP]?)", text)
    return int(float(found[1]) * _UNITS[found[2]]) if found else 0
