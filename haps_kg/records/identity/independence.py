"""Whether several files' records would get the same executions at once as they would one file after another.

Each test errs towards no, which costs only time. The records have an `ingest` for each file.
"""

import pandas as pd

from haps_kg.records import parquet
from haps_kg.records.batch import content_of, given, is_withdrawal
from haps_kg.records.identity.renaming import DEFAULT_SITE, NAMES
from haps_kg.records.identity.zones import INSTANTS
from haps_kg.store.transaction import Transaction


def _share_jobs(frame: pd.DataFrame) -> bool:
    """The tasks of an array are one family, but say nothing of one another."""
    only_tasks = frame.job_id.str.fullmatch(r"\d+_\d+").groupby(frame.family).transform("all")
    keys = frame.family.mask(only_tasks, frame.site + " " + frame.job_id)
    by_raw_id = frame.job_id.dropna().isin(frame.raw_job_id).any()
    may_gain_a_site = frame.site.eq(DEFAULT_SITE).any() and frame.site.nunique() > 1
    return bool(frame.ingest.groupby(keys).nunique().max() > 1 or by_raw_id or may_gain_a_site)


def _share_unnumbered_runs(transaction: Transaction, frame: pd.DataFrame) -> bool:
    """Whether a row is like another file's that has no job id, in the columns that all the files fill."""
    first = int(frame.ingest.min())
    stored = parquet.without_job_id(transaction, {*frame.site, DEFAULT_SITE}, first)
    if stored.empty and frame.job_id.notna().all():
        return False
    rows = pd.concat([stored[~is_withdrawal(stored)], frame], ignore_index=True) if len(stored) else frame
    values = given(rows, [name for name in content_of(rows) if name not in (*NAMES, *INSTANTS)])
    everywhere = values.notna().groupby(rows.ingest).any().all()
    if not everywhere.any():
        return True
    likeness = pd.util.hash_pandas_object(values.loc[:, everywhere], index=False)
    ingests = rows.ingest.groupby(likeness)
    return bool(((ingests.max() >= first) & (ingests.nunique() > 1)).any())


def _differ_in_time(frame: pd.DataFrame, kept: pd.DataFrame) -> bool:
    """Then one of two ingests may have had the wrong zone."""
    if kept.empty:
        return False
    pairs = frame[[*NAMES, *INSTANTS]].merge(kept[[*NAMES, *INSTANTS]], on=NAMES, suffixes=("", "_stored"))
    return any((pairs[name] - pairs[f"{name}_stored"]).abs().gt(0).any() for name in INSTANTS)


def are_independent(transaction: Transaction, frame: pd.DataFrame, kept: pd.DataFrame) -> bool:
    """`kept` are the stored records of the frame's families."""
    if kept.job_id.isna().any():
        return False
    return not (_share_jobs(frame) or _differ_in_time(frame, kept) or _share_unnumbered_runs(transaction, frame))
