"""How to warn a job that it is about to lose a node, so that it can save its work.

Once a batch script has exited, Slurm takes its job for ended: it mails the owner, answers
`sbatch --wait` and judges the job's dependents. A requeue after that comes too late. A shell that
dies also takes its children with it, and an `srun` that gets TERM kills its tasks.

So the script's own process is stopped first, and the signal goes to the processes that do the
work. The job cannot end then, whatever becomes of the daemon. Slurm's requeue wakes the script,
sends it TERM, and gives it `KillWait`.

Slurm tells no client a job's `--signal`, or whether its script handles one. Both are read from the
script.
"""

import re
import signal
from dataclasses import dataclass

from slurmhelper.model.effects import JobAction, Recipient

_NUMBERS = {str(each.value): each.name.removeprefix("SIG") for each in signal.Signals}
# Neither can be handled, and CONT would wake the script.
_USABLE = set(_NUMBERS.values()) - {"KILL", "STOP", "CONT"}
_SHELL = re.compile(r"#![^\n]*[/ ](?:ba|da|a|z|k|mk|c|tc)?sh(?:\s|$)")
_OWN_SIGNAL = re.compile(r"""\s--signal[= ]\s*["']?(?:([BR]{1,2}):)?(?:SIG)?(\w+)""", re.IGNORECASE)
_COMMAND = r"(?:^|[\n;&|{)]|\bthen|\belse|\bdo)[ \t]*+"
_BECOMES_A_PROGRAM = re.compile(rf"{_COMMAND}exec[ \t]+(?![0-9]*[<>]|&>|\{{\w+\}}[<>])\S")
_LONGEST = 256_000  # characters that are read
_BY_SCRONTAB = "# This job was submitted through scrontab"


@dataclass(frozen=True)
class Script:
    """What a batch script says about signals."""

    signal: str | None = None  # from `#SBATCH --signal`
    signal_is_for_script: bool = False  # its `B:`
    is_program: bool = False  # no shell, or one that calls `exec`
    traps: frozenset[str] = frozenset()
    from_scrontab: bool = False

    def handles(self, name: str) -> bool:
        return self.is_program or name in self.traps


@dataclass(frozen=True)
class Plan:
    signals: tuple[tuple[Recipient, str], ...]
    then: JobAction
    stops_script: bool = False  # before the signals are sent


def read_script(text: str) -> Script:
    lines = [line.strip() for line in text[:_LONGEST].splitlines()]
    header = next((i for i, line in enumerate(lines) if line and line[0] != "#"), len(lines))
    name, for_script = None, False
    for line in (line for line in lines[:header] if line.startswith("#SBATCH")):
        for scope, given in _OWN_SIGNAL.findall(line[1:].partition("#")[0]):
            if (given := _NUMBERS.get(given, given.upper())) in _USABLE:
                name, for_script = given, "B" in scope.upper()
    code = "\n".join(line.partition(" #")[0] for line in lines if not line.startswith("#"))
    is_program = not _SHELL.match(text) or bool(_BECOMES_A_PROGRAM.search(code))
    return Script(name, for_script, is_program, _traps(code), _BY_SCRONTAB in text[:200])


def _traps(code: str) -> frozenset[str]:
    """The signals that follow `trap` and its action, which may be quoted and span lines."""
    action = r"""(?:'[^']*'|"(?:[^"\\]|\\.)*"|\\.|[^\s'"\\;])++"""
    # It matches even without a signal, or a user's script could make the search quadratic.
    trap = rf"{_COMMAND}trap[ \t]+(?:--[ \t]+)?{action}((?:[ \t]+\w+)*+)"
    words = (word for listed in re.findall(trap, code, re.DOTALL) for word in listed.split())
    return frozenset(_NUMBERS.get(word, word.upper().removeprefix("SIG")) for word in words)


def plan_warning(script: Script, usual: str, *, has_steps: bool, reaches_children: bool) -> Plan:
    """`usual` is the nodeset's signal. `reaches_children` says whether the TERM of a requeue goes
    to the script's children too, as it does unless Slurm tracks them by cgroup."""
    if script.from_scrontab:  # Slurm 22.05 takes any signal for a request to disable the entry.
        return Plan((), JobAction.REQUEUE)
    name = script.signal or usual
    to_steps = ((Recipient.STEPS, name),)
    if has_steps and not script.signal_is_for_script:
        if name != "TERM" and name in script.traps and not script.signal:
            return Plan((*to_steps, (Recipient.SCRIPT, name)), JobAction.REQUEUE_FINISHED)
        # It waits for the script to be woken, and keeps it from going on to its next line.
        last = () if script.handles("TERM") else ((Recipient.SCRIPT, "TERM"),)
        return Plan((*to_steps, *last), JobAction.AWAIT_STEPS, stops_script=True)
    to_all = ((Recipient.SCRIPT_AND_CHILDREN, name),)
    if not (script.signal_is_for_script or script.handles(name)):
        return Plan(to_all, JobAction.AWAIT_GRACE, stops_script=True)
    if name == "TERM" and not has_steps:
        if script.is_program or script.signal_is_for_script or reaches_children:
            return Plan((), JobAction.REQUEUE)
        return Plan(to_all, JobAction.REQUEUE, stops_script=True)
    only_script = ((Recipient.SCRIPT, name),)
    return Plan(only_script if script.signal_is_for_script else to_all, JobAction.REQUEUE_FINISHED)
