#!/bin/bash
# Kills ingest, train and collect at random moments, and checks the store after each: soak.sh [KILLS] [SEED]
# Two Unix users, one of them with no file locks, also write to one store at once.
# It starts a real SLURM, so it needs what `make test-system` does.
set -euo pipefail
cd "$(dirname "$0")/../.."
export HAPS_KG_TEST_KILLS=$(((${1:-100} + 2) / 3)) HAPS_KG_TEST_SEED=${2:-$RANDOM}
echo "$HAPS_KG_TEST_KILLS kills of each command, with the seed $HAPS_KG_TEST_SEED"
slurm=tests/system/slurm
$slurm/debian.sh 22.05 make install
$slurm/debian.sh 22.05 $slurm/cluster.sh .venv/bin/pytest -q -s -k killed_at_random tests/system/test_faults.py \
    $slurm/test_live_loop.py $slurm/test_two_users.py
