"""What SLURM's job states say about a job's measurements."""

UNFINISHED = ("PENDING", "CONFIGURING", "RUNNING", "SUSPENDED", "COMPLETING")

# States of a job that was stopped from outside, with the cause. FAILED is not one: the job ended by itself.
KILLED = {
    "TIMEOUT": "time",
    "DEADLINE": "time",
    "OUT_OF_MEMORY": "memory",
    "CANCELLED": "other",
    "NODE_FAIL": "other",
    "BOOT_FAIL": "other",
    "PREEMPTED": "other",
    "REQUEUED": "other",
    "RESIZING": "other",
}
STATES = ("COMPLETED", "FAILED", "REVOKED", *KILLED, *UNFINISHED)
