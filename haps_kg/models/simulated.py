"""Simulated runs stand in only where nothing was measured."""

import pandas as pd


def real_if_any(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[real] if (real := runs.simulated != 1).any() else runs
