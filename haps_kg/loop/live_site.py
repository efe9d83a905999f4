"""What the SLURM at hand does with --time-min. A stored description may be out of date, and a wrong one kills jobs."""

from haps_kg.rdf import turtle
from haps_kg.rdf.sparql import Graph
from haps_kg.sites import importing
from haps_kg.sites.rulebook import Rulebook
from haps_kg.slurm import client
from haps_kg.slurm.backfill import Backfill
from haps_kg.sources.scontrol import Cluster

_NAME = "live"


def backfill(cluster_name: str | None = None) -> Backfill:
    """By the rule that stored descriptions go through. `cluster_name` is that of another cluster of the centre."""
    cluster = Cluster()
    cluster.read(client.run(["scontrol", *client.on(cluster_name), "show", "config"]), "scontrol show config")
    description = importing.describe_settings(cluster, _NAME)
    rulebook = Rulebook(Graph.of(turtle.parse(description, "scontrol show config")))
    return rulebook.backfill(rulebook.site(_NAME))


def stale(site: str) -> str:
    return f"this SLURM does not treat it as the description of {site} says. Renew that with `haps-kg sites import`."
