"""The states that squeue shows for a job, from `job_state_string` in Slurm 22.05 to 26.05.

A job has one base state and any number of flags, and squeue shows a flag in place of the state.
A word that is not listed here is never taken to mean that the job has ended.
"""

HOLDING_NODES = ("CONFIGURING", "RUNNING", "SUSPENDED", "STOPPED")
WITH_NODES = (*HOLDING_NODES, "RESIZING", "SIGNALING")  # These two show in place of RUNNING.
QUEUED = ("PENDING", "EXPEDITING")  # From 25.11, the second is a requeued job that goes first.
WAITING = (*QUEUED, "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")
ENDING = ("COMPLETING", "STAGE_OUT")  # The run is over, and the job may yet be requeued.
ENDED = (
    *("COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL"),
    *("DEADLINE", "OUT_OF_MEMORY"),
    "REVOKED",  # Another cluster of the federation runs it.
)
KNOWN = frozenset((*WITH_NODES, *WAITING, *ENDING, *ENDED))


def holds_nodes(state: str, nodes: object) -> bool:
    """Whether the job occupies the nodes that squeue shows for it."""
    return state in WITH_NODES if state in KNOWN else bool(nodes)


def is_pending(state: str, nodes: object) -> bool:
    """Whether the job waits to be given nodes."""
    return state in WAITING if state in KNOWN else not nodes
