"""The kind of work that a job does, and the numbers in its name."""

import re

import numpy as np
import pandas as pd

from haps_kg.rdf.vocabulary import ENGINE
from haps_kg.records.identity.naming import as_in_job_names
from haps_kg.records.privacy.pseudonyms import PSEUDONYM

# Each may be a size, as in image-3000px, or a mere count, as in run17. Only the jobs' use can tell which.
NAME_NUMBERS = ("name_number_1", "name_number_2", "name_number_3")
_RANDOM_ID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_NUMBER = re.compile(r"(?<![0-9.])0\.[0-9]{1,15}|[0-9]+")


def with_kinds(jobs: pd.DataFrame) -> pd.DataFrame:
    """Adds `family`, the name without its digits; `kind`, the application or else that; and the name's numbers."""
    names = jobs.name.fillna(jobs.application)
    codes, distinct = pd.factorize(names)
    plain = pd.Series(distinct, dtype="str").str.replace(_RANDOM_ID, "#", regex=True)
    family = pd.Series(plain.str.replace(r"[0-9]+", "#", regex=True).array.take(codes, allow_fill=True), jobs.index)
    numbers = np.full((len(distinct) + 1, len(NAME_NUMBERS)), np.nan)
    for row, name in enumerate(plain.tolist()):
        found = [] if PSEUDONYM.fullmatch(name) else _NUMBER.findall(name)[: len(NAME_NUMBERS)]
        numbers[row, : len(found)] = [float(text[:18]) for text in found]
    # In a workflow's job they belong to the sample's name.
    numbers = numbers[np.where(jobs[ENGINE].isna(), codes, -1)]
    columns = dict(zip(NAME_NUMBERS, numbers.T, strict=True))
    return jobs.assign(name=names, family=family, kind=as_in_job_names(jobs.application).fillna(family), **columns)
