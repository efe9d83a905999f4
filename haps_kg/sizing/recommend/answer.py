"""`recommend`: from a request to the rows of the Pareto front, and what to say about them."""

import math
from dataclasses import replace

import pandas as pd

from haps_kg import resources
from haps_kg.errors import HapsError, NoAnswer, unknown
from haps_kg.models.campaign import serving
from haps_kg.models.campaign.inputs import label
from haps_kg.quantities import counted
from haps_kg.rdf.terms import mint
from haps_kg.results import Row, Table, table_of
from haps_kg.sites.dialects import ACCOUNT_PLACEHOLDER
from haps_kg.sites.rulebook import Rulebook
from haps_kg.sites.verdict import NO
from haps_kg.sizing import parameters
from haps_kg.sizing.answer import ESTIMATE_COLUMNS, Answer
from haps_kg.sizing.answering import check_risk
from haps_kg.sizing.campaign import CampaignSizer, as_typed, tidy
from haps_kg.sizing.predict import no_campaign_model
from haps_kg.sizing.recommend import candidates, pareto
from haps_kg.sizing.recommend.request import RecommendRequest
from haps_kg.sizing.recommend.search import Search
from haps_kg.sizing.waits import Waits
from haps_kg.store.snapshot import Snapshot

COLUMNS = [
    "site", "partition", "qos", "account", "application", "version", "nodes", "cpus", "gpus", *ESTIMATE_COLUMNS,
    "advised_disk_bytes", "energy_scope", "predicted_core_hours", "predicted_gpu_hours",
    "spent_core_hours", "remaining_core_hours",
    "evidence_kind", "regime", "verdict", "reasons", "sbatch", "haps_resources", "simulated", "risk", "model",
    "warnings",
]  # fmt: skip
_SCOPES = {"node": "whole nodes", "cpu": "CPUs only", "rated": "rated power, not measured"}
_CAMPAIGNS = "SELECT ?name { [] a haps:Campaign ; haps:name ?name }"


class Recommender:
    def __init__(self, snapshot: Snapshot, request: RecommendRequest) -> None:
        check_risk(request.risk)
        request.check()
        chosen = serving.entries(snapshot, request.application, request.version, request.runtime_environment)
        if "time" not in chosen:
            raise no_campaign_model(snapshot, request.application, request.private)
        self.snapshot, self.request, self.sizer = snapshot, request, CampaignSizer.of(snapshot, chosen)
        self.rulebook = Rulebook.of(snapshot.definitions)
        self.every_site = sorted(snapshot.known_sites)
        for site in (*request.sites, *request.accounts, *request.grants):
            if site not in self.every_site:
                raise unknown("site", site, self.every_site)
        self.given, self._taken = self.sizer.parameters(request.params, request.params_from)
        self.sizer.require_numbers(self.given)
        self.tuned, self.waits = self._tuned(), Waits(snapshot, request.user)

    def _tuned(self) -> dict[str, list[object]]:
        """A marked parameter is searched unless --param fixes it; a file only says what it is now."""
        request, manifest, table = self.request, self.snapshot.manifest, self.sizer.main.model.table
        fixed = self.sizer.parameters(request.params, None)[0]
        marked = (one.column for one in manifest.parameters if one.tunable and one.application == request.application)
        tuned: dict[str, list[object]] = {name: [] for name in marked if name in table and name not in fixed}
        for name, values in request.tune.items():
            column = f"param.{parameters.checked_name(manifest, request.application, name)}"
            if column in fixed:
                raise HapsError(f"{name} is given with both --param and --tune. Drop one.")
            if column not in table:
                raise HapsError(f"The model of {request.application} does not use {name}, so it cannot be tuned.")
            tuned[column] = [*values]
            for value in values:
                self.sizer.require_numbers({column: value})
        return {column: values or table[column].dropna().unique().tolist() for column, values in tuned.items()}

    def _search(self, sites: list[str]) -> tuple[Search, list[Row]]:
        request, sizer = self.request, self.sizer
        found = candidates.partitions(sizer, sites, request.partition)
        if not found:
            if not request.partition:
                raise NoAnswer(
                    f"{', '.join(sites)} has no partition of the kind that it has run in. Name one with --partition."
                )
            names = {one.name or "" for site in sites for one in self.rulebook.site(site).partitions}
            raise unknown(f"partition at {', '.join(sites)} named", request.partition or "", names)
        base = {"version": request.version, "runtime_environment": request.runtime_environment, **self.given}
        questions = candidates.questions(sizer, found, request, base, self.tuned)
        frame, used = candidates.assessed(sizer, found, questions, request), set(sizer.main.model.table.qos.dropna())
        return Search(self.rulebook, found, frame, request, self.waits, used), questions

    def table(self) -> Table:
        request, notes = self.request, list(self._taken)
        spent = self._spent(notes)
        found = self.answers(notes)
        rows = [
            one.row()
            | {
                "account": request.accounts.get(one.site),
                "predicted_core_hours": tidy(one.predicted_core_hours or 0),
                "predicted_gpu_hours": one.predicted_gpu_hours and tidy(one.predicted_gpu_hours),
                "spent_core_hours": None if spent is None else tidy(spent.get(one.site, 0)),
                "remaining_core_hours": tidy((one.predicted_core_hours or 0) * request.runs),
            }
            for one in found
        ]
        return table_of([*COLUMNS, *found[0].metrics, *found[0].params], rows, notes)

    def answers(self, notes: list[str]) -> list[Answer]:
        """The Pareto front; or with the verdict NO, what comes nearest."""
        request = self.request
        own = sorted({*self.sizer.main.entry.run_sites, *request.accounts, *request.grants})
        search, questions = self._search(list(dict.fromkeys(request.sites)) or own)
        best = search.front()
        described = sorted({*own, *self.snapshot.definitions.sites})
        # A grant says where the user can run.
        if not best and not (request.sites or request.partition or request.grants) and own != described:
            wider, more = self._search(described)
            if best := wider.front():
                notes.append(f"Nothing fits at {', '.join(own)}, so the other sites were searched.")
                search, questions = wider, more
        chosen = best or search.nearest()
        if best and pareto.aim(search.frame.loc[best], request.minimise).isna().all():
            raise NoAnswer(
                f"No energy is known for {request.application} where it fits, measured or rated. "
                "Minimise time or cost, or give the nodes a haps:ratedPower."
            )
        answers = self.sizer.answers([questions[index] for index in chosen], request.risk)
        found = [self._whole(search, i, questions[i], answer) for i, answer in zip(chosen, answers, strict=True)]
        notes += self._notes(search.frame.loc[chosen], found, len(questions)) if best else self._refusal(found[0])
        notes += self._absent(search, {one.site for one in found})
        return found

    def _spent(self, notes: list[str]) -> dict[str, float] | None:
        if not (name := self.request.campaign):
            return None
        rows = self.snapshot.graph.select(
            resources.query_text("feasibility/spent"), [{"campaign": mint("campaign", name)}]
        )
        if not rows:
            raise unknown("campaign", name, (row["name"] for row in self.snapshot.graph.select(_CAMPAIGNS)))
        parts = (f"{row['spent']:,.0f} at {row['site']} ({counted(row['jobs'], 'job')})" for row in rows)
        uncounted = sum(row["uncounted"] for row in rows)
        lacking = f" That leaves out {counted(uncounted, 'job')} with no CPU count or run time." if uncounted else ""
        notes.append(f"Core-hours that {name} has spent: {', '.join(parts)}.{lacking}")
        return {row["site"]: row["spent"] for row in rows}

    def _whole(self, search: Search, index: int, question: Row, modelled: Answer) -> Answer:
        request, found, judged = self.request, search.candidate(index), search.judged[index]
        nodes, offer, warnings = int(found.nodes), found.offer, list(modelled.warnings)
        cores = math.ceil((found.cores if found.cores > 0 else found.held) / nodes)
        if found.scope in ("", "rated"):
            warnings = [warning for warning in warnings if not warning.startswith("energy: ")]
        if found.held > nodes * cores:
            why = "its GPUs" if found.gpus else "its memory" if offer.job.needed_memory else "equal tasks"
            warnings.append(f"{found.held / nodes:.0f} cores a node are asked for, for {why}, and {cores} are used")
        if not offer.bill.rule_known:
            warnings.append("no billing rule is known here, so the cost is that of the share of the nodes asked for")
        if found.scope == "rated":
            warnings.append("energy was not measured here, and is derived from the nodes' rated power")
        if request.deadline_s and not judged.wait_high_s:
            warnings.append("the wait is not known here, so the deadline counts only the run")
        settings = {name: as_typed(value) for name, value in question.items() if name.startswith("param.")}
        answer: Answer = offer.costed(judged, found.time)
        return replace(
            answer,
            application=request.application,
            version=request.version or self.sizer.main.entry.version,
            params=settings,
            predicted_runtime_s=modelled.predicted_runtime_s,
            advised_time_limit_s=modelled.advised_time_limit_s,
            predicted_memory_bytes=modelled.predicted_memory_bytes,
            advised_disk_bytes=modelled.advised_disk_bytes,
            metrics=modelled.metrics,
            predicted_energy_j=tidy(found.energy),
            energy_scope=found.scope or None,
            evidence_kind=candidates.EVIDENCE_KINDS[int(found.doubt)],
            simulated=modelled.simulated,
            risk=modelled.risk,
            model=modelled.model,
            warnings=tuple(warnings),
        )

    def _notes(self, best: pd.DataFrame, rows: list[Answer], searched: int) -> list[str]:
        request, first = self.request, rows[0]
        tuned = f", tuning {', '.join(map(label, self.tuned))}" if self.tuned else ""
        notes = [
            f"On the Pareto front: {len(rows):,} of {counted(searched, 'candidate')}{tuned}; "
            f"least {request.minimise} first."
        ]
        metered = best[best.energy.notna()]
        if pareto.meters(metered).nunique() > 1:
            scopes = metered[["site", "scope"]].drop_duplicates().itertuples(index=False)
            listed = "; ".join(f"{site}, {_SCOPES.get(scope, 'not known')}" for site, scope in scopes)
            ranked = " They are ranked all the same, which flatters whichever covers less." * (
                request.minimise in ("energy", "edp")
            )
            notes.append(f"These energies cover different things ({listed}), so they do not compare.{ranked}")
        if request.minimise in ("energy", "edp") and len(metered) < len(best):
            notes.append(
                f"No energy is known at {', '.join(sorted(set(best.site[best.energy.isna()])))}; those come later."
            )
        if request.runs > 1:
            most = best.billed.iloc[0] * best.time_limit.iloc[0] / 3600 * request.runs
            usual = tidy(best.cost.iloc[0] * request.runs)
            notes.append(
                f"{request.runs:,} runs like the first row need about {usual:,.0f} core-hours "
                f"at {first.site}, and {most:,.0f} if each ran to its limit."
            )
        if ACCOUNT_PLACEHOLDER in (first.sbatch or ""):
            notes.append(f"{first.site} needs an account: --account {first.site}=NAME.")
        return notes

    def _absent(self, search: Search, listed: set[str]) -> list[str]:
        """Why each site that was searched has no row."""
        if {partition.site.name for partition in search.partitions} <= listed:
            return []
        said: dict[str, str] = {}
        for index in search.nearest():
            found, judged = search.candidate(index), search.judged[index]
            nearest = f"{found.partition} on {counted(found.nodes, 'node')}: {judged.reasons}"
            why = f"nothing fits; nearest, {nearest}" if judged.verdict is NO else "it fits, but others do better"
            said.setdefault(found.site, f"No row for {found.site}: {why}.")
        return [note for site, note in said.items() if site not in listed]

    def _refusal(self, first: Answer) -> list[str]:
        more = "" if self.request.nodes else " --nodes widens the search."
        where = " ".join(filter(None, (first.site, first.partition, first.qos and f"({first.qos})")))
        nodes = counted(first.nodes or 1, "node")
        return [f"Nothing fits. Nearest: {where} on {nodes}: {first.reasons}.{more}"]
