"""What the routes of /api/v1 take and give. Names are those of the Python methods."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from haps_kg.api import DEFAULT_RISK
from haps_kg.service.settings import MOST_JOBS

Text = Annotated[str, Field(max_length=1000)]
Count = Annotated[int, Field(ge=1, le=10**6)]
Whole = Annotated[int, Field(ge=-(2**62), le=2**62)]
Value = bool | Whole | Annotated[float, Field(ge=-1e300, le=1e300)] | Text
Size = Annotated[Text | Whole | None, Field(description="As for sbatch (400G), or a number of bytes.")]
Duration = Annotated[Text | Whole | None, Field(description="As for sbatch (8:00:00) or 69h, or a number of seconds.")]
Risk = Annotated[float, Field(ge=0.001, le=0.5, description="The share of jobs that the advised limit may kill.")]


class Answer(BaseModel):
    columns: list[str]
    rows: list[dict[str, Any]] = Field(description="Flat objects, with null for no value.")
    notes: list[str] = Field(description="Remarks on the whole result, such as that it is not all there is.")


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class _OfApplication(_Strict):
    version: Text | None = None
    runtime_environment: Text | None = None
    params: dict[Text, Value] | None = None
    settings: dict[Text, Value | str] | None = Field(None, description="A whole configuration, by dotted path.")
    partition: Text | None = None
    user: Text | None = None
    memory: Size = None
    risk: Risk = DEFAULT_RISK


class Scripted(_Strict):
    script: str | None = Field(None, description="A job script's text, for its directives.")
    script_name: Text | None = None


class Question(_OfApplication, Scripted):
    site: Text | None = None
    qos: Text | None = None
    name: Text | None = None
    application: Text | None = None
    array: Text | None = None
    nodes: Count | None = None
    cpus: Annotated[int, Field(ge=1, le=10**9)] | None = None
    gpus: Text | Annotated[int, Field(ge=0, le=10**6)] | None = None
    time: Duration = None
    input_size: Size = None
    features: dict[Text, Value] | None = Field(None, description="Those that the store's ontology declares, by column.")
    comment: Text | None = None
    explain: bool = False


class RecommendRequest(_OfApplication):
    application: Text
    minimise: Literal["time", "energy", "cost", "edp"] = "cost"
    sites: list[Text] = []
    nodes: Text | Count | None = None
    tune: dict[Text, list[Value]] | None = None
    tasks_per_node: Count = 1
    deadline: Duration = None
    accounts: dict[Text, Text] | None = None
    grants: dict[Text, float] | None = None
    campaign: Text | None = None
    runs: Annotated[int, Field(ge=1, le=10**9)] = 1


class Need(_Strict):
    memory: Text
    time: Text
    nodes: Count | None = None
    cpus: Annotated[int, Field(ge=1, le=10**9)] | None = None
    gpus: Text | None = None
    disk: Text | None = None
    site: Annotated[list[Text], Field(max_length=100)] = []
    partition: Text | None = None
    qos: Text | None = None


class Job(Need, Scripted):
    memory: Size = None  # type: ignore[assignment]
    time: Duration = None  # type: ignore[assignment]
    gpus: Text | Annotated[int, Field(ge=0, le=10**6)] | None = None  # type: ignore[assignment]
    disk: Size = None  # type: ignore[assignment]


class JobFilters(_Strict):
    site: Text | None = None
    user: Text | None = None
    account: Text | None = None
    partition: Text | None = None
    application: Text | None = None
    campaign: Text | None = None
    name: Text | None = None
    state: Text | None = None
    job: Text | None = None
    since: Text | None = None
    until: Text | None = None
    arrays: bool = False
    last: Annotated[int, Field(ge=1, le=MOST_JOBS)] = 1000


class Upload(_Strict):
    name: Text = Field("upload", description="What to call the file.")
    site: Text | None = None


class Batch(Upload):
    risk: Risk = DEFAULT_RISK


class Dump(Upload):
    timezone: Text | None = Field(None, description="The zone that its times are written in. Default: the server's.")
    fields: Text | None = None
    metrics: Text | None = None
    strict: bool = False
    simulated: bool = False
    pseudonymise: bool = False
    train: bool = Field(False, description="Afterwards, refit the models that need it.")
