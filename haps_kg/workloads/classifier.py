"""Naming an application from telemetry alone: one-versus-rest CatBoost, and a distance past which it is unknown."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostError
from scipy.spatial import KDTree

from haps_kg import threads
from haps_kg.store import disk
from haps_kg.workloads.vectors import CORE

UNKNOWN = "unknown"
VERSION = 1
_TRAINING_ROWS = 8000
# How far a run of a known program may stray from those seen, in natural logarithms: of its intensity, of its speed at
# that intensity, and of its vector share's odds. A cache or a slower network moves the first two.
_INTENSITY, _SPEED, _VECTOR = 0.3, 0.3, 0.15
_SURE_ENOUGH, _TOO_FAR = 0.2, 5.0


def _matrix(rows: pd.DataFrame) -> np.ndarray:
    return rows.to_numpy(float)


def _strayed(rows: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Trees draw a boundary anywhere in a gap. Copies that stray as runs do put it in the middle."""
    speed, intensity, vector, power = random.normal(size=(4, len(rows))) * random.uniform(0, 1.5, len(rows))
    flops, bandwidth = rows.flops + _SPEED * speed, rows.bandwidth + _SPEED * speed - _INTENSITY * intensity
    return rows.assign(
        flops=flops, bandwidth=bandwidth, intensity=flops - bandwidth,
        vector_share=rows.vector_share + _VECTOR * vector, power=rows.power + 0.05 * power,
    )  # fmt: skip


def _points(rows: pd.DataFrame, columns: list[str]) -> np.ndarray:
    """Rates move with the allocation far more than ratios do."""
    scales = {"intensity": _INTENSITY, "vector_share": 3 * _VECTOR, "flops": 2 * _SPEED, "bandwidth": 2 * _SPEED}
    return np.asarray(rows[columns].to_numpy(float) / [scales[column] for column in columns])


@dataclass(frozen=True)
class Classifier:
    booster: Any
    seen: pd.DataFrame  # the CORE of a sample of its training rows

    @classmethod
    def fit(cls, rows: pd.DataFrame, labels: "pd.Series[str]") -> Self:
        """Every application gets as many rows, and within it every job."""
        random, names = np.random.default_rng(0), labels.loc[rows.index].to_numpy(object)
        weights = (
            1
            / rows.groupby(level=0).flops.transform("size").to_numpy()
            / pd.Series(names).map(labels.value_counts()).to_numpy()
        )
        taken = random.choice(
            len(rows), max(_TRAINING_ROWS, min(len(rows), 5 * _TRAINING_ROWS)), p=weights / weights.sum()
        )
        booster = CatBoostClassifier(
            loss_function="MultiClassOneVsAll", iterations=120, depth=5, learning_rate=0.25, border_count=64,
            random_seed=0, thread_count=threads.allowed(), allow_writing_files=False, verbose=False,
        )  # fmt: skip
        booster.fit(_matrix(_strayed(rows.iloc[taken], random)), names[taken])
        return cls(booster, rows.iloc[np.unique(taken)][CORE].round(3).reset_index(drop=True))

    def classify(self, rows: pd.DataFrame) -> pd.DataFrame:
        """For each job, from the mean over its nodes: `predicted_application` and `prediction_confidence`."""
        raw = self.booster.predict(_matrix(rows), "RawFormulaVal", thread_count=threads.allowed())
        chances = pd.DataFrame(1 / (1 + np.exp(-raw)), rows.index, self.booster.classes_).groupby(level=0).mean()
        confidence = chances.max(axis=1) / chances.sum(axis=1).clip(lower=1)
        known = (confidence >= _SURE_ENOUGH) & (self._distances(rows).groupby(level=0).median() <= _TOO_FAR)
        return pd.DataFrame(
            {
                "predicted_application": chances.idxmax(axis=1).where(known, UNKNOWN),
                "prediction_confidence": confidence.where(known).round(3),
            }
        )

    def _distances(self, rows: pd.DataFrame) -> "pd.Series[float]":
        """To the nearest training row, by the vector share too where both have it."""
        plain = [column for column in CORE if column != "vector_share"]
        distances = KDTree(_points(self.seen, plain)).query(_points(rows, plain))[0]
        both = rows.vector_share.notna().to_numpy() & self.seen.vector_share.notna().all()
        if both.any():
            distances[both] = KDTree(_points(self.seen, CORE)).query(_points(rows[both], CORE))[0]
        return pd.Series(distances, rows.index)

    def save(self, folder: Path) -> None:
        disk.make_folder(folder)
        (folder / "model.json").write_text(json.dumps({"version": VERSION, "seen": self.seen.to_dict("list")}))
        self.booster.save_model(str(folder / "classifier.cbm"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Raises OSError or ValueError if its files are damaged, or were made for other inputs."""
        try:
            saved = json.loads((folder / "model.json").read_text())
            if saved["version"] != VERSION:
                raise ValueError("it was made by another version")
            return cls(
                CatBoostClassifier().load_model(str(folder / "classifier.cbm")), pd.DataFrame(saved["seen"])[CORE]
            )
        except (CatBoostError, KeyError, TypeError) as error:
            raise ValueError(str(error)) from None
