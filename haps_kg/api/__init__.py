"""The public Python interface. It mirrors the commands, which only parse, call it and print.

Each method imports what it needs, so that a question about sites does not wait for pandas or CatBoost.
"""

from haps_kg.api.graph import GraphUse
from haps_kg.api.loop import Loop
from haps_kg.api.models import Models
from haps_kg.api.performance import Performance
from haps_kg.api.pipelines import Pipelines
from haps_kg.api.planning import Planning
from haps_kg.api.records import Records
from haps_kg.api.sites import Sites
from haps_kg.api.sizing import Sizing
from haps_kg.api.upkeep import Upkeep


class KnowledgeGraph(Records, GraphUse, Sites, Models, Sizing, Pipelines, Planning, Performance, Loop, Upkeep):
    """A store of jobs, sites and models: the folder or URL given, else `HAPS_KG_STORE`, else the user's data folder.

    Sizes and times are text as for sbatch ("400G", "2-12:00:00", "69h"), or numbers of bytes and seconds.
    A wrong call or unreadable input raises HapsError, and leaves the store as it was.

    With `server`, a URL, `predict`, `predict_batch`, `fit`, `recommend`, `plan`, `explore`, `submit` and `collect`
    use that service, with `token` or else `HAPS_KG_TOKEN`.
    """
