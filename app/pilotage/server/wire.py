"""The extender protocol's messages, as in kube-scheduler's `extender/v1/types.go`."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

KubePod = Annotated[dict[str, Any], Field(description="A v1.Pod.")]
Count = Annotated[int, Field(ge=0, lt=2**63)]
MAX_NODES = 100_000
MAX_VICTIMS = 10_000


class Message(BaseModel):
    """As in Go, a key matches in any letter case, and `null` is the same as no key."""

    model_config = ConfigDict(strict=True)
    _spellings: ClassVar[dict[str, str]]

    @classmethod
    def __pydantic_init_subclass__(cls, **_kwargs: Any) -> None:
        cls._spellings = {name.lower(): name for name in cls.model_fields}

    @model_validator(mode="before")
    @classmethod
    def _as_go_reads_it(cls, raw: Any) -> Any:
        if not isinstance(raw, dict):
            return raw
        spellings = cls._spellings
        return {
            spellings.get(key.lower(), key): value
            for key, value in raw.items()
            if value is not None
        }


class NodeList(Message):
    items: list[dict[str, Any]] | None = Field(
        None, description="v1.Node objects.", max_length=MAX_NODES, fail_fast=True
    )


class ExtenderArgs(Message):
    """Either `NodeNames`, with `nodeCacheCapable`, or `Nodes`."""

    model_config = ConfigDict(
        json_schema_extra={
            "anyOf": [
                {"required": ["NodeNames"], "properties": {"NodeNames": {"type": "array"}}},
                {"required": ["Nodes"], "properties": {"Nodes": {"type": "object"}}},
            ]
        }
    )

    Pod: KubePod
    NodeNames: list[str] | None = Field(None, max_length=MAX_NODES, fail_fast=True)
    Nodes: NodeList | None = None

    @model_validator(mode="after")
    def _offers_nodes(self) -> Self:
        if self.NodeNames is None and self.Nodes is None:
            raise ValueError("NodeNames: is missing, and so is Nodes")
        return self


class ExtenderFilterResult(Message):
    """The nodes that are left, in the form of the request. Reasons are by node name."""

    Nodes: NodeList | None
    NodeNames: list[str] | None
    FailedNodes: dict[str, str]
    FailedAndUnresolvableNodes: dict[str, str]
    Error: str


class HostPriority(Message):
    Host: str
    Score: int = Field(ge=0, le=10)


class MetaPod(Message):
    UID: str


class MetaVictims(Message):
    Pods: list[MetaPod] | None = Field(None, max_length=MAX_VICTIMS, fail_fast=True)
    NumPDBViolations: Count = 0


class Victims(Message):
    Pods: list[KubePod] | None = Field(None, max_length=MAX_VICTIMS, fail_fast=True)
    NumPDBViolations: Count = 0


class ExtenderPreemptionArgs(Message):
    """Either `NodeNameToMetaVictims`, with `nodeCacheCapable`, or `NodeNameToVictims`."""

    Pod: KubePod
    NodeNameToMetaVictims: dict[str, MetaVictims] | None = Field(
        None, max_length=MAX_NODES, fail_fast=True
    )
    NodeNameToVictims: dict[str, Victims] | None = Field(None, max_length=MAX_NODES, fail_fast=True)


class ExtenderPreemptionResult(Message):
    """At most one node. `Error` is Pilotage's addition, present only when it has one."""

    NodeNameToMetaVictims: dict[str, MetaVictims]
    Error: str = ""


class ExtenderBindingArgs(Message):
    PodName: str = Field(min_length=1, max_length=253)
    PodNamespace: str = Field(min_length=1, max_length=253)
    PodUID: str = Field("", max_length=512)
    Node: str = Field(min_length=1, max_length=253)


class Outcome(Message):
    """`Error` is empty on success."""

    Error: str


class Readiness(BaseModel):
    ready: bool
    reason: str = Field(description="Why not, or nothing.")
    stalenessSeconds: float = Field(description="Since the API server last confirmed the cache.")  # noqa: N815
    nodes: int
    pods: int


class ExplainArgs(Message):
    Pod: KubePod


class Reason(BaseModel):
    plugin: str
    text: str
    detail: str


class NodeVerdict(BaseModel):
    """A node that fits has no reasons, and has its weighted scores."""

    reasons: list[Reason]
    scores: dict[str, float] | None = None
    total: float | None = None


class Fix(BaseModel):
    text: str
    nodes: list[str]


class Explanation(BaseModel):
    pod: str
    decision: dict[str, Any] | None = Field(None, description="What a bound pod's annotation says.")
    chosen: str | None
    message: str
    nodes: dict[str, NodeVerdict]
    fixes: list[Fix]
    closest: str | None = Field(description="Where no fix is enough: the node nearest to fitting.")
    notes: list[str]
    queue: dict[str, Any] | None = Field(None, description="A queued pod's place and reservation.")


REQUESTS = (ExtenderArgs, ExtenderPreemptionArgs, ExtenderBindingArgs, ExplainArgs)
