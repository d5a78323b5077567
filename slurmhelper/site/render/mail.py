"""The MailProg launcher. When a node fails, Slurm mails a job's owner that the job has failed or
ended, even as it requeues the job. This drops that one mail, and passes every other on."""

import shlex


def mail_script(ours: str, theirs: str | None, squeue: str) -> list[str]:
    """`ours` is a shell pattern for lists that have one of our nodes. `squeue` is a command."""
    shown = f'{squeue} -h -t all -j "$SLURM_JOB_ID" -O JobID:/,State:/,Requeue:/,BatchFlag:'
    lines = [
        "case $SLURM_JOB_STATE/$SLURM_JOB_MAIL_TYPE in NODE_FAIL/Failed|NODE_FAIL/Ended)",
        f"    case $SLURM_JOB_NODELIST in {ours})",
        f'        case $({shown} 2>/dev/null | /bin/grep "^$SLURM_JOB_ID/") in',
        "        ''|*/NODE_FAIL/*|*/COMPLETING/0/*|*/0) ;;  # It has ended, for all we know.",
        "        *) exit 0 ;;",
        "        esac",
        "    esac",
        "esac",
    ]
    if theirs:
        return [*lines, f'exec {shlex.quote(theirs)} "$@"']
    return [*lines, '[ -e /bin/mail ] || exec /usr/bin/mail "$@"', 'exec /bin/mail "$@"']
