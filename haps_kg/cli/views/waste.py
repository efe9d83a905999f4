"""A period's waste: the totals, the rows that waste most, and what to ask for."""

from haps_kg.cli.tables import paragraph, print_rows
from haps_kg.cli.views.cells import shown
from haps_kg.quantities import show_hours, show_share
from haps_kg.reports.waste import families
from haps_kg.reports.waste.measures import LOSSES
from haps_kg.reports.waste.report import Report
from haps_kg.results import Row

_MOST_ROWS = 20


def _hours(amount: float | None) -> str:
    return f"{show_hours(amount) if amount is not None else '?':>9}"


def _total(line: Row, is_compared: bool) -> Row:
    show = "{:>9,}".format if line["column"] == "jobs" else _hours
    return {
        "": line["what"],
        f"{'now':>9}" if is_compared else f"{'in all':>9}": show(line["now"]),
        f"{'before':>9}": show(line["before"]) if is_compared else None,
        "change": shown("{:>+6.0%}".format, line["change"]),
        "jobs measured": shown(show_share, line["measured"]),
    }


def _row(report: Report, row: Row) -> Row:
    lost = [hours for loss in LOSSES if (hours := row[f"{loss}_core_hours"]) is not None]
    amounts = {
        "core-h": row["core_hours"],
        **({"before": row["previous_core_hours"]} if report.totals["previous_jobs"] is not None else {}),
        **({"GPU-h": row["gpu_hours"]} if report.totals["gpu_hours"] else {}),
        "idle": row["idle_core_hours"],
        "lost": sum(lost) if lost else None,
        "GiB-h": row["unused_memory_gib_hours"],
        "limit": row["unused_time_core_hours"],
    }
    name = row[report.by] or "?"
    return {
        "site": row["site"] if len(report.sites) > 1 else None,
        **({"user": row["user"] or "?"} if report.by == "family" else {}),
        report.by: name if len(name) <= 20 else name[:17] + "...",
        "jobs": row["jobs"],
        **{f"{heading:>9}": _hours(amount) for heading, amount in amounts.items()},
    }


def _family(row: Row) -> str:
    freed = families.freed(row)
    return f"{row['user'] or '?'}, {row['family'] or 'no name'}: {row['advice']}" + f" Frees {freed}." * bool(freed)


def report(report: Report) -> None:
    if not report.rows:
        return
    print(paragraph(report.title), end="\n\n")
    print_rows(_total(line, report.totals["previous_jobs"] is not None) for line in report.summary)
    print()
    print_rows(_row(report, row) for row in report.rows[:_MOST_ROWS])
    more = f" The first {_MOST_ROWS} of {len(report):,} rows; --format csv gives all." * (len(report) > _MOST_ROWS)
    print(
        paragraph(
            "(Idle and lost are core-hours, and GiB-h is unused memory. Limit is unused time limit in core-hours, "
            f"which delays jobs and is not billed. ? is not known.{more})"
        )
    )
    if advised := [row for row in report.families if row["advice"]]:
        print("\nWhat to ask for, in the worst families of jobs:")
    for row in advised:
        print(paragraph(f"- {_family(row)}"))
