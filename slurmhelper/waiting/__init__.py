"""Why a job waits, for `explain` and for its comment. No I/O."""
