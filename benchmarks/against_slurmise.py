"""slurmise's own answers for a campaign, with each of its models: against_slurmise.py TRAIN.csv TEST.csv

It needs `pip install slurmise==1.0.0 pandas`, and not haps-kg. Times are given to it in seconds and memory in KiB, so
that its rounding to whole units costs it nothing; its other settings are its defaults.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from slurmise.api import Slurmise
from slurmise.job_data import JobData

MEASURED = ["runtime_s", "memory_bytes", "energy_j"]


def job(run: dict[Any, Any], **more: object) -> Any:
    inputs = {name: value for name, value in run.items() if name not in (*MEASURED, "application")}
    categories = {name: value for name, value in inputs.items() if isinstance(value, str)}
    numerics = {name: value for name, value in inputs.items() if name not in categories}
    return JobData(job_name=run["application"], categories=categories, numerics=numerics, **more)


def answers(train: pd.DataFrame, test: pd.DataFrame, model: str, folder: Path) -> pd.DataFrame:
    lines = [f'[slurmise]\nbase_dir = "{folder}"\nruntime.default = 3600\nmemory.default = 1024000']
    for name in train.application.unique():
        lines.append(f'[slurmise.job.{name}]\nmodel.model = "{model}"\nvariables.size.type = "numeric"')
    (folder / "slurmise.toml").write_text("\n".join(lines))
    tool = Slurmise(folder / "slurmise.toml")
    for number, run in enumerate(train.to_dict("records"), 1):
        memory = run.get("memory_bytes", 2**30) / 1024
        tool.raw_record(job(run, slurm_id=str(number), runtime=run["runtime_s"], memory=memory))
    tool.update_all_models()
    said = [tool.raw_predict(job(run))[0] for run in test.to_dict("records")]
    return pd.DataFrame(
        {"runtime_s": [one.runtime for one in said], "memory_bytes": [1024 * one.memory for one in said]}
    )


def main(train: pd.DataFrame, test: pd.DataFrame) -> None:
    for model in ("poly", "knn"):
        with tempfile.TemporaryDirectory() as folder:
            said = answers(train, test, model, Path(folder))
        for column in said.columns.intersection(test.columns):
            ratio = said[column] / test[column]
            print(f"{model} {column}: error {(ratio - 1).abs().mean():.1%}, below the use {(ratio < 1).mean():.0%}")


if __name__ == "__main__":
    main(*map(pd.read_csv, sys.argv[1:3]))
