"""The runs that chargeback finds in rows of squeue."""

from slurmhelper.cost.holdings import last_runs
from slurmhelper.slurm.jobs import parse_job

COLUMNS = (
    *("JobID", "ArrayJobID", "ArrayTaskID", "UserID", "UserName", "StartTime", "EndTime"),
    *("tres-alloc", "NodeList", "State", "tres-per-node", "tres-per-job", "tres-per-task"),
    *("NumTasks", "Account", "TimeUsed"),
)


def parse_squeue(rows, asked_at):
    """The second cell of a row is the job's label."""
    cells = ([job, *label.partition("_")[::2], *rest] for job, label, *rest in rows)
    return last_runs([parse_job(COLUMNS, each) for each in cells], asked_at)
