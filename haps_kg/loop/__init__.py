"""The live loop with SLURM: track, collect, submit and tighten."""
