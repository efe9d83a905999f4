"""Results to standard output; notes and progress to standard error."""

import re
import shutil
import sys
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from haps_kg.progress import Progress
from haps_kg.results import Row, Table, write_csv, write_json

_MOST_WRAPPED_ROWS = 300
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


class Format(StrEnum):
    table = "table"
    json = "json"
    csv = "csv"


def harmless(text: str) -> str:
    """Names come from other users, and must not be able to drive the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def tell(message: str) -> None:
    BAR.stop()
    print(harmless(message), file=sys.stderr)


class _Bar(Progress):
    def __init__(self) -> None:
        self._bar: Any = None

    def advance(self, task: str, done: float, total: float | None) -> None:
        if not sys.stderr.isatty():
            return
        if self._bar is None:
            from rich import progress
            from rich.console import Console

            columns = (
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
            )
            self._bar = progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
            self._bar.add_task(task)
            self._bar.start()
        self._bar.update(0, description=harmless(task), completed=done, total=total)

    def note(self, message: str) -> None:
        tell(message)

    def stop(self) -> None:
        if self._bar is not None:
            self._bar.stop()
            self._bar = None


BAR = _Bar()


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.0f}" if abs(value) >= 1e5 else f"{value:.6g}"
    return "" if value is None else harmless(str(value)).replace("\n", "\\n")


def print_table(table: Table) -> None:
    """Whole lines into a pipe; wrapped to the window on a terminal."""
    if not table.rows:
        return None
    cells = [[_cell(row.get(column)) for column in table.columns] for row in table]
    widths = [max(map(len, column)) for column in zip(table.columns, *cells, strict=True)]
    right = [all(type(row.get(column)) in (int, float, type(None)) for row in table) for column in table.columns]
    too_wide = sum(widths) + 2 * len(widths) > shutil.get_terminal_size().columns
    if sys.stdout.isatty() and too_wide and len(cells) <= _MOST_WRAPPED_ROWS:
        return _wrapped(table.columns, cells, widths, right)
    for line in [table.columns, *cells]:
        padded = (
            text.rjust(width) if flush else text.ljust(width)
            for text, width, flush in zip(line, widths, right, strict=True)
        )
        print("  ".join(padded).rstrip())
    return None


def _wrapped(columns: list[str], cells: list[list[str]], widths: list[int], right: list[bool]) -> None:
    from rich import table
    from rich.console import Console
    from rich.text import Text

    prose = [width > 28 for width in widths]
    room = shutil.get_terminal_size().columns - sum(
        width + 2 for width, long in zip(widths, prose, strict=True) if not long
    )
    if room < 24 * sum(prose) or not any(prose):  # no room for prose beside the rest, so it goes underneath
        for index, line in enumerate([columns, *cells]):
            print(
                "  ".join(
                    text.ljust(width) for text, width, long in zip(line, widths, prose, strict=True) if not long
                ).rstrip()
            )
            for column, text, long in zip(columns, line, prose, strict=True):
                if index and long and text:
                    print(paragraph(f"{column}: {text}", "    "))
        return
    drawn = table.Table(box=None, pad_edge=False)
    for column, long, flush in zip(columns, prose, right, strict=True):
        drawn.add_column(Text(column), justify="right" if flush else "left", no_wrap=not long, overflow="fold")
    for line in cells:
        drawn.add_row(*map(Text, line))
    Console().print(drawn)


def paragraph(text: str, indent: str = "") -> str:
    import textwrap

    width = min(shutil.get_terminal_size((120, 24)).columns, 120)
    return textwrap.fill(
        harmless(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent + "  ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def reshaped(table: Table, row_for_people: Callable[[Row], Row]) -> Table:
    """A table for reading, without the columns that are empty throughout."""
    rows = [row_for_people(row) for row in table]
    return Table([name for name in (rows[0] if rows else ()) if any(row[name] is not None for row in rows)], rows)


def show(table: Table, form: Format, for_people: Callable[[Table], None] = print_table) -> None:
    BAR.stop()
    if form is Format.table:
        for_people(table)
    else:
        (write_json if form is Format.json else write_csv)(table, sys.stdout)
    sys.stdout.flush()
    for note in table.notes:
        tell(note)
