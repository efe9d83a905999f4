"""The kind of work that a job does, and the numbers in its name."""

import re

import numpy as np
import pandas as pd

from haps_kg.models.history.columns import Cells, Columns, mapped
from haps_kg.rdf.vocabulary import ENGINE
from haps_kg.records.identity.naming import as_in_job_names
from haps_kg.records.privacy.pseudonyms import PSEUDONYM

# Each may be a size, as in image-3000px, or a mere count, as in run17. Only the jobs' use can tell which.
NAME_NUMBERS = ("name_number_1", "name_number_2", "name_number_3")
_RANDOM_ID, _DIGITS = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"), re.compile(r"[0-9]+")
_NUMBER = re.compile(r"(?<![0-9.])0\.[0-9]{1,15}|[0-9]+")


def kinds(jobs: Columns) -> dict[str, Cells]:
    """`family`, the name without its digits; `kind`, the application or else that; and the name's numbers."""
    applications, named = jobs["application"], jobs.has("application")
    names = np.where(jobs.has("name"), jobs["name"], applications)
    codes, distinct = pd.factorize(names)
    plain = [_RANDOM_ID.sub("#", name) for name in distinct]
    family = np.array([*(_DIGITS.sub("#", name) for name in plain), None], object)[codes]
    numbers = np.full((len(distinct) + 1, len(NAME_NUMBERS)), np.nan)
    for row, name in enumerate(plain):
        found = [] if PSEUDONYM.fullmatch(name) else _NUMBER.findall(name)[: len(NAME_NUMBERS)]
        numbers[row, : len(found)] = [float(text[:18]) for text in found]
    # In a workflow's job they belong to the sample's name.
    numbers = numbers[np.where(jobs.has(ENGINE), -1, codes)]
    kind = np.where(named, mapped(applications, as_in_job_names), family)
    return {"name": names, "family": family, "kind": kind, **dict(zip(NAME_NUMBERS, numbers.T, strict=True))}


def with_kinds(jobs: pd.DataFrame) -> pd.DataFrame:
    found = kinds(Columns.of(jobs)).items()
    return jobs.assign(**{name: pd.array(one, "str") if one.dtype == object else one for name, one in found})
