"""Lasting changes among benchmark runs."""

from haps_kg.cli.tables import paragraph
from haps_kg.results import Table


def regressions(table: Table) -> None:
    for row in table:
        where = ", ".join(filter(None, (row["site"], row["like"])))
        what = f"{row['indicator']} {row['change']:+.1%} since {row['since']}"
        print(paragraph(f"{row['application']} ({where}): {what}; {row['status']}"))
        sizes = f"{row['before']:.4g} over {row['runs_before']} runs, then {row['after']:.4g} over {row['runs_after']}"
        lines = [
            f"{sizes}; confidence {row['confidence']:.2%}; id {row['id']}",
            row["what_changed"] or "nothing that was recorded changed there",
            row["remark"],
        ]
        for line in filter(None, lines):
            print(paragraph(line, "    "))
