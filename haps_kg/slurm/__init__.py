"""A thin client for SLURM's commands."""
