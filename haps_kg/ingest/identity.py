"""Which execution each record is of. An execution's IRI, once given, never changes."""

import hashlib
import math
from collections import Counter, defaultdict
from dataclasses import dataclass

import pandas as pd

from haps_kg.errors import HapsError
from haps_kg.graph.terms import BASE
from haps_kg.graph.triples import instants, segments
from haps_kg.ingest.batch import ASSUMED, DOUBT, nothing
from haps_kg.quantities import show_duration
from haps_kg.states import UNFINISHED

_SEVERAL = "several executions have this job id; add Submit, to the second, to tell them apart"
_UNLIKE = "an earlier row has this job id, and another outcome; give each run an id of its own, such as 17_3 for a task"
_OUTCOME = ["started", "ended", "runtime_s", "memory_bytes", "energy_j"]


def _prefix(frame: pd.DataFrame) -> "pd.Series[str]":
    return f"{BASE}execution/" + segments(frame.site) + "/"


def name_families(frame: pd.DataFrame, repeats: Counter[str]) -> None:
    """Adds `family`. A run with no job id is its content and its occurrence, which `repeats` counts over a source."""
    given = frame.get("execution", nothing(frame.index, True))
    tail = given.str.extract(r"/(run-[0-9a-f]{20}-\d{1,12})$", expand=False)
    anonymous = frame[frame.job_id.isna() & tail.isna()]
    content = sorted(name for name in frame.columns if not name.startswith(DOUBT) and name not in ("line", "text"))
    names = []
    for row in anonymous[content].itertuples(index=False):
        facts = [(column, value) for column, value in zip(content, row, strict=True) if value == value]
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()[:20]
        repeats[digest] += 1
        names.append(f"run-{digest}-{repeats[digest]}")
    own_name = tail.fillna(pd.Series(names, anonymous.index, dtype="str")).where(frame.job_id.isna())
    frame["family"] = frame.site + " " + frame.job_id.str.replace(r"[_+].*", "", regex=True).fillna(own_name)
    # An IRI that an export gave is kept, so that an execution has one name in every store.
    stem = _prefix(frame) + _id_segment(frame)
    fitting = given.where(given.str.replace(r"/\d{8}T\d{6}Z$", "", regex=True).eq(stem) | given.eq(stem))
    frame["execution"] = (_prefix(frame) + own_name).fillna(fitting)


def _id_segment(frame: pd.DataFrame) -> "pd.Series[str]":
    """The job id; but a pending range is one execution as it shrinks, and a final one goes by its first task."""
    ranges = frame.job_id.str.replace(r"_\[(\d*).*", r"_from-\1", regex=True)
    pending = frame.job_id.str.replace(r"_\[.*", "_pending", regex=True)
    return segments(ranges.mask(frame.state.isna() | frame.state.isin(UNFINISHED), pending))


@dataclass
class _Known:
    """What the records so far say of one execution."""

    iri: str
    submitted: float
    precision: float
    started: float
    state: str | None  # if final

    def agrees(self, other: "_Known") -> bool:
        """Whether nothing but the submit times could tell the two apart."""
        same_state = None in (self.state, other.state) or self.state == other.state
        return same_state and not abs(self.started - other.started) >= max(self.precision, other.precision, 60)


def _facts(frame: pd.DataFrame, iris: "pd.Series[str]") -> list[_Known]:
    doubts = frame.reindex(columns=[DOUBT + "submitted", DOUBT + "state"]).fillna(0)
    final = frame.state.notna() & ~frame.state.isin(UNFINISHED) & (doubts.iloc[:, 1] < ASSUMED)
    states = [state if is_final else None for state, is_final in zip(frame.state.tolist(), final.tolist(), strict=True)]
    columns = (iris, frame.submitted, doubts.iloc[:, 0].clip(lower=1), frame.started)
    return list(map(_Known, *(column.tolist() for column in columns), states))


def assign(frame: pd.DataFrame, kept: pd.DataFrame, place: str) -> "pd.Series[str]":
    """Fills in `execution`, and returns why not for the records that cannot be placed."""
    stems, kept_stems = (_prefix(records) + _id_segment(records) for records in (frame, kept))
    stamp = ("/" + instants(frame.submitted).str.replace(r"[-:]", "", regex=True)).fillna("")
    frame["execution"] = frame.execution.fillna(stems + stamp)
    contested = stems.notna() & (stems.duplicated(keep=False) | stems.isin(kept_stems.dropna()))
    known: dict[str, list[_Known]] = defaultdict(list)
    for stem, record in zip(kept_stems.tolist(), _facts(kept, kept.execution), strict=True):
        _note(known[stem], record)
    # Latest first: without -D, which a dump with no Submit is unlikely to have used, sacct shows the last attempt.
    rest = frame[contested].iloc[::-1].sort_values("submitted", ascending=False, kind="stable")
    rest_stems, records = stems[rest.index].tolist(), _facts(rest, rest.execution)
    _refuse_other_zone([(known[stem], record) for stem, record in zip(rest_stems, records, strict=True)], place)
    placed = [_place(known[stem], record) for stem, record in zip(rest_stems, records, strict=True)]
    frame.loc[rest.index, "execution"] = pd.Series(placed, rest.index, dtype="str")
    return pd.Series(_SEVERAL, frame.index[frame.execution.isna()], dtype="str")


def unlike_twins(frame: pd.DataFrame, earlier: pd.DataFrame) -> "pd.Series[str]":
    """Why not, for the rows of a table that have an earlier row's job id and submit time, and another outcome."""
    columns = ["execution", "state", *_OUTCOME]
    rows = pd.concat([earlier[columns], frame[columns]], ignore_index=True)
    rows[_OUTCOME] = rows[_OUTCOME].mask(rows.state.isin(UNFINISHED))
    first = rows.groupby("execution")[_OUTCOME].transform("first")
    differs = (rows[_OUTCOME].notna() & rows[_OUTCOME].ne(first)).any(axis=1).to_numpy()[len(earlier) :]
    return pd.Series(_UNLIKE, frame.index[differs], dtype="str")


def _note(known: list[_Known], record: _Known) -> None:
    same = next((one for one in known if one.iri == record.iri), None)
    if same is None:
        known.append(record)
        return
    if not math.isnan(record.submitted) and (math.isnan(same.submitted) or record.precision < same.precision):
        same.submitted, same.precision = record.submitted, record.precision
    same.state = same.state or record.state
    same.started = record.started if math.isnan(same.started) else same.started


def _place(known: list[_Known], record: _Known) -> str | None:
    if math.isnan(record.submitted):
        matches = known
        if len(known) > 1 or (known and not known[0].agrees(record)):
            return None
    else:
        matches = [one for one in known if abs(one.submitted - record.submitted) < max(one.precision, record.precision)]
        exact = [one for one in matches if one.precision == record.precision == 1]
        matches = exact or [
            one for one in matches or known if one.agrees(record) and (matches or math.isnan(one.submitted))
        ]
        if len(matches) > 1:
            return None
    if matches:
        record.iri = matches[0].iri
    elif any(one.iri == record.iri for one in known):
        record.iri += f"-{len(known) + 1}"
    _note(known, record)
    return record.iri


def _refuse_other_zone(pairs: list[tuple[list[_Known], _Known]], place: str) -> None:
    """Jobs that are all stored already, but a round number of hours away, were read in the wrong zone."""
    gaps = [{record.submitted - one.submitted for one in known} for known, record in pairs]
    dated = [found for found in gaps if any(not math.isnan(gap) for gap in found)]
    shifts = Counter(gap for found in dated if 0 not in found for gap in found if gap % 900 == 0 and abs(gap) <= 93600)
    if shifts and shifts.total() >= max(2, len(dated) / 2):
        shift = shifts.most_common(1)[0][0]
        raise HapsError(
            f"{place}: {shifts.total()} of its jobs are in the store already, but {show_duration(abs(shift))} "
            f"{'earlier' if shift > 0 else 'later'}. One of the two was read in the wrong zone. Give the zone that "
            "this file was written in, such as --timezone Europe/Paris, or `forget` the other ingest."
        )


def array_columns(frame: pd.DataFrame) -> None:
    in_array = frame.job_id[frame.job_id.str.match(r"\d+_[\d\[]")]
    frame["array_job_id"] = frame.array_job_id.fillna(in_array.str.replace(r"_.*", "", regex=True))
    tasks = in_array[in_array.str.fullmatch(r"\d+_\d{1,9}")].str.replace(r"\d+_", "", regex=True)
    frame["array_task_id"] = frame.array_task_id.fillna(tasks.astype(float))
