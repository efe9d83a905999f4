"""Keeping the secrets in commands out of records and set-aside lines."""

import json
import os

import pandas as pd

from haps_kg.rdf.triples import by_value
from haps_kg.records import parquet, rejected
from haps_kg.records.privacy.pseudonyms import FREE_TEXT
from haps_kg.slurm.secrets import masked
from haps_kg.store.transaction import Transaction


def _masked_parameter(value: str) -> str:
    """A parameter's value is JSON. A run table may have a column of commands."""
    if not value.startswith('"'):
        return value
    text = json.loads(value)
    clean = masked(text)
    return value if clean == text else json.dumps(clean)


def mask(records: pd.DataFrame) -> pd.DataFrame:
    """In place. Returns the same frame."""
    for column in records.columns:
        is_parameter = column.startswith("param.")
        is_free_text = column in FREE_TEXT or column.startswith("passport_")
        if (is_parameter or is_free_text) and records[column].count():
            records[column] = by_value(records[column], _masked_parameter if is_parameter else masked)
    return records


def mask_stored(transaction: Transaction) -> None:
    """What an earlier version stored, which knew of fewer secrets or none. The graph must then be rebuilt."""
    root = transaction.root
    parquet.rewrite(transaction, mask)
    transaction.pending.delete(root / "cache")
    for path in [*root.glob("rejected/*.txt"), *root.glob("spool/rejected/*/*.txt")]:
        if not os.access(path.parent, os.W_OK):  # another user's
            continue
        text = path.read_bytes().decode(errors="replace")
        clean = rejected.masked_lines(text)
        if clean != text:
            transaction.pending.write(path, clean)
            transaction.pending.delete(rejected.report_of(path))  # it has the same records
