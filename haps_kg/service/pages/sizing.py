"""The page that sizes a job. Its headline, lines, table of sites and plots all show one row of a command."""

from contextlib import suppress

import pandas as pd

from haps_kg.api import KnowledgeGraph
from haps_kg.errors import HapsError, NoAnswer, StoreFault
from haps_kg.models import importance, registry
from haps_kg.models.campaign import serving
from haps_kg.models.history.kinds import with_kinds
from haps_kg.models.targets import MEMORY, TIME
from haps_kg.quantities import sbatch_time
from haps_kg.rdf.vocabulary import ENGINE
from haps_kg.reports.filters import Filters
from haps_kg.reports.period import Period
from haps_kg.reports.waste.ledger import Ledger
from haps_kg.results import Row, Table
from haps_kg.service.pages import figures
from haps_kg.service.pages.forms import Form
from haps_kg.service.pages.job_form import SCRIPT_NAME, JobForm, command
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sites.verdict import Verdict
from haps_kg.sizing import parameters
from haps_kg.sizing.campaign import CampaignSizer
from haps_kg.sources import input_size
from haps_kg.store.snapshot import Snapshot

_AMOUNTS = ("nodes", "cpus", "gpus", "time", "memory")
_MOST_POINTS = 300


def choices(snapshot: Snapshot) -> Row:
    """What the form offers."""
    models, rulebook = registry.models(snapshot, None, every=False), Rulebook.of(snapshot.definitions)
    applications = sorted({row["application"] for row in models if row["application"] and row["target"] == "time"})
    sites = sorted(snapshot.known_sites)
    return {
        "sites": sites,
        "partitions": [(one.name, site) for site in sites for one in rulebook.site(site).partitions],
        "applications": {name: parameters.known(snapshot.manifest, name) for name in applications},
        "has_models": bool(models.rows),
    }


def _first_of_each_site(rows: list[Row]) -> list[Row]:
    best: dict[str, Row] = {}
    return [best.setdefault(row["site"], row) for row in rows if row["site"] not in best]


class Sizing:
    def __init__(self, graph: KnowledgeGraph, snapshot: Snapshot, form: Form, job: JobForm) -> None:
        self.graph, self.snapshot, self.form, self.job = graph, snapshot, form, job
        self.site, self.application = job.arguments.get("site"), job.arguments.get("application")
        self.models = serving.entries(snapshot, self.application, None, None) if self.application else {}

    def shown(self) -> Row:
        """A request can be checked against the sites with no model at all."""
        with self.form.blaming("site"):
            registry.choose_site(self.snapshot, self.site) if self.site else None
        if self.application:
            self.form.choice("application", choices(self.snapshot)["applications"], "")
        if self.models:
            with self.form.blaming("params"):
                CampaignSizer.of(self.snapshot, self.models).parameters(self.job.arguments.get("params", {}), None)
        reads_size = any(input_size.COLUMN in importance.used_by(one) for one in self.models.values())
        leaves_allocation = not (self.job.script or self.job.only("cpus", *["input_size"] * reads_size))
        try:
            found = self._recommended() if self.models and leaves_allocation else self._predicted()
        except NoAnswer as error:
            can_fit = self.job.script or len(self.job.only("time", "memory")) == 2
            found = {"no_answer": self.form.reworded(str(error))[0]} | (self._fitted() if can_fit else {})
        if (answer := found.get("answer")) and answer["verdict"] == "no":
            found["nearest"] = self._nearest(answer)
        return found | {
            "read": self.job.as_read | {name: value for name, value in (answer or {}).items() if value is not None}
        }

    def _recommended(self) -> Row:
        asked = self.job.only("application", "params", "partition", "nodes", "gpus", "user", "risk")
        asked |= ({"sites": self.site} if self.site else {}) | (
            {} if "memory" in self.models else self.job.only("memory")
        )
        front = self.graph.recommend(**asked)
        pick = self.form.number("pick", int, 0, len(front) - 1) or 0
        answer = front[pick] | {"all_sbatch": front[pick]["sbatch"], "user": asked.get("user")}
        plots = (figures.front(front, name, pick) for name in ("predicted_core_hours", "predicted_energy_j"))
        return {
            "answer": answer,
            "front": front,
            "pick": pick,
            "places": _first_of_each_site([answer, *front]),
            "plots": list(filter(None, plots)),
            "unused": [
                self.form.labels[name]
                for name in self.job.only("name", "time", "memory", "input_size", "submit_line", "chdir")
                if name not in asked
            ],
            "command": command("recommend", False, asked),
        }

    def _modelled_sites(self) -> list[str]:
        published = self.snapshot.manifest.published
        sites = {site for one in self.models.values() for site in one.run_sites}
        return sorted(sites or {one.site for one in published if one.site})

    def _predictions(self) -> list[Row]:
        """For the chosen site, and then for each that has a model and an answer."""
        found, errors = list[Row](), list[HapsError]()
        for site in dict.fromkeys([*filter(None, [self.site]), *self._modelled_sites()]):
            try:
                asked: Row = self.job.arguments | {"script": self.job.script, "site": site}
                found.append(self.graph.predict(**asked, explain=True)[0])
            except HapsError as error:
                if site == self.site or isinstance(error, StoreFault):
                    raise
                errors.append(error)
        if not found:
            raise next(iter(errors), NoAnswer("There is no model yet."))

        def order(row: Row) -> tuple[bool, int, float]:
            return row["site"] != self.site, Verdict(row["verdict"]).rank, row["advised_time_limit_s"] or float("inf")

        return sorted(found, key=order)

    def _fit(self, answer: Row | None, **where: object) -> Table:
        """With the answer's limits; one that was held to a cap does not make a larger job fit."""
        amounts = self.job.only(*_AMOUNTS)
        for name, target in (("time", TIME), ("memory", MEMORY)) if answer else ():
            if most := max((answer or {}).get(column or "") or 0 for column in (target.limit, target.estimate)):
                amounts[name] = round(most)
        if answer and not self.job.script and answer.get("nodes"):
            amounts["nodes"] = answer["nodes"]
        return self.graph.fit(self.job.script, **amounts, **where)  # type: ignore[arg-type]

    def _elsewhere(self, answer: Row | None, listed: list[Row]) -> list[Row]:
        """The best place at each other site. That takes a time and a memory size, and any partition named."""
        if others := set(self.snapshot.definitions.sites) - {row["site"] for row in listed}:
            with suppress(HapsError):
                return _first_of_each_site(self._fit(answer, site=sorted(others), **self.job.only("partition")).rows)
        return []

    def _predicted(self) -> Row:
        answer, *_ = places = self._predictions()
        places += (row | {"lent": True} for row in self._elsewhere(answer, places))
        return {
            "answer": answer,
            "places": places,
            "is_unnamed": self.job.script and answer["name"] == SCRIPT_NAME,
            "plots": self._among_relatives(answer),
            "command": command("predict", bool(self.job.script), self.job.arguments | {"site": answer["site"]}),
        }

    def _fitted(self) -> Row:
        where = self.job.only("site", "partition")
        rows = self._fit(None, **where).rows
        return {
            "answer": rows[0] | {"all_sbatch": rows[0]["sbatch"], "is_request": True},
            "places": [rows[0], *self._elsewhere(None, rows[:1])],
            "command": command("fit", bool(self.job.script), self.job.only(*_AMOUNTS) | where),
        }

    def _nearest(self, answer: Row) -> Row | None:
        """At the chosen site, in any partition. An application's model may know a better way than a lower limit."""
        with suppress(HapsError):
            asked = self.job.only("application", "params", "user", "risk")
            if self.models and (other := self.graph.recommend(**asked, sites=self.site or ())[0])["verdict"] != "no":
                return other | {
                    "nearest": f"--nodes {other['nodes']} --time {sbatch_time(other['advised_time_limit_s'])}"
                }
        with suppress(HapsError):
            found = self._fit(answer, **self.job.only("site"))[0]
            if found["verdict"] != "no" or found["nearest"] or not self.job.script:
                return found
            # Its form may be what the site refuses, so its amounts are asked for in the site's own way.
            read, names = self.job.as_read, {"time": "time_limit_s", "memory": "memory_limit_bytes"}
            amounts = {name: read[names.get(name, name)] or None for name in _AMOUNTS}
            plain = JobForm(None, amounts | self.job.only("site"))
            return Sizing(self.graph, self.snapshot, self.form, plain)._nearest(answer)
        return None

    def _among_relatives(self, answer: Row) -> list[figures.Figure]:
        if not answer["user"]:
            return []
        named = pd.DataFrame(
            [{name: answer[name] for name in ("name", "application", "submit_line")} | {ENGINE: None}],
            dtype="str",
        )
        kind = with_kinds(named).kind[0]
        filters = Filters(answer["site"], answer["user"], family=kind if isinstance(kind, str) else None)
        jobs = Ledger.of(self.snapshot).jobs(Period(), filters)
        jobs = jobs[jobs.state.eq("COMPLETED") | jobs.cut_cause.isin(["time", "memory"])].nlargest(
            _MOST_POINTS, "ended"
        )
        return list(filter(None, (figures.among_past_jobs(answer, jobs, target) for target in (TIME, MEMORY))))
