"""Finding a dump's layout, from its header or from the fields that the user names."""

import re
from collections.abc import Sequence

from haps_kg.errors import HapsError, unknown
from haps_kg.sources.sacct_layouts import Catalogue, Delimited, FixedWidth, Layout

RULER = re.compile(r"-+(?: -+)* ?")
_NAME = re.compile(r"[A-Za-z]+")


def header_fields(line: str, catalogue: Catalogue) -> list[str] | None:
    """The fields, if the line is a header: nearly all sacct's names, with the same delimiter between each two."""
    words = _NAME.findall(line)
    gaps = {gap.strip(' "') for gap in _NAME.split(line)[1:-1]}
    if not words or len(words) > 500 or len(gaps) > 1 or re.search(r"\d", line) or not line.lstrip(' "')[0].isalpha():
        return None
    names = [catalogue.named(word) for word in words]
    known = sum(name is not None for name in names)
    # A later SLURM may have fields that are not known here, but prose must not pass for a header.
    if known < len(words) * (0.75 if gaps == {""} else 0.5) or (len(words) == 1 and names != ["JobID"]):
        return None
    return [name or word for name, word in zip(names, words, strict=True)]


def from_header(line: str, following: str, catalogue: Catalogue) -> Layout | None:
    if RULER.fullmatch(following.rstrip()):
        return _ruled(line, following, catalogue)
    if not (fields := header_fields(line, catalogue)):
        return None
    _, *gaps, end = _NAME.split(line.replace('"', ""))
    delimiter = (gaps[0].strip(" ") or " ") if gaps else (end.strip() or "|")
    return Delimited(fields, catalogue, delimiter, end.count(delimiter) if delimiter != " " else 0, '"' in line)


def _ruled(line: str, ruler: str, catalogue: Catalogue) -> Layout | None:
    fields, widths = [], []
    for dashes in re.finditer("-+", ruler):
        cell, width = line[dashes.start() : dashes.end()], len(dashes[0])
        word = cell.strip()
        longer = [name for name in catalogue.looks if len(word) == width and name.lower().startswith(word.lower())]
        fields.append(catalogue.named(word) or (longer[0] if len(longer) == 1 else word))
        widths.append(width if cell.startswith(" ") else -width)
    known = sum(name in catalogue.looks for name in fields)
    return FixedWidth(fields, catalogue, widths) if known > len(fields) / 2 else None


def from_fields(
    given: Sequence[str], delimiter: str | None, sample: list[str], catalogue: Catalogue, place: str
) -> Layout:
    """The layout under which most of the sample's lines are records."""
    fields, widths = [], []
    for entry in given:
        word, _, width = entry.strip().partition("%")
        if not (name := catalogue.named(word)):
            raise unknown("sacct field", word, catalogue.looks)
        fields.append(name)
        widths.append(int(width) if re.fullmatch(r"-?[1-9]\d{0,4}", width) else catalogue.widths.get(name, 10))
    runs = [run for line in sample[:20] for run in re.findall(r"[^\w\s:.,=/\[\]-]{1,4}", line)]
    common = sorted(set(runs), key=lambda run: (-runs.count(run), run))[:3]
    delimiters = [delimiter] if delimiter else [*common, "|", "\x1f", "\t", ";", ","]
    layouts: list[Layout] = [Delimited(fields, catalogue, mark, trailing) for mark in delimiters for trailing in (1, 0)]
    layouts.append(FixedWidth(fields, catalogue, widths))
    scores = [sum(bool(layout.readings(line)) for line in sample[:50]) for layout in layouts]
    if not max(scores):
        scores = [sum(bool(layout.plain(line)) for line in sample) for layout in layouts]
    if not max(scores) and layouts[0].id_at is not None:
        found = max((line.count(delimiter or "|") + 1 for line in sample[:50]), default=0)
        raise HapsError(
            f"{place}: no line can be read as the {len(fields)} fields of --fields; lines have up to {found}. "
            "Name every field, in the order given to sacct -o, and give --delimiter if it is unusual."
        )
    best = layouts[scores.index(max(scores))]
    if isinstance(best, Delimited) and len(fields) > 1 and not any(look.free for look in best.looks):
        # Dumps joined with cat, some made before a field was added at the end. A few short lines are damage instead.
        older = Delimited(fields[:-1], catalogue, best.delimiter, bool(best.ending))
        best.last_is_optional = sum(bool(older.readings(line)) for line in sample) > max(20, len(sample) / 4)
    return best
