"""The arguments that the usage plugins have in common."""

import re
from typing import Annotated, Literal, Self

import httpx
from pydantic import Field, field_validator, model_validator

from pilotage.framework import Arguments
from pilotage_plugins.usage.cadvisor import POD_LABELS, default_queries
from pilotage_plugins.usage.sample import MAX_WINDOW_SECONDS, Resource

Queries = dict[Resource, Annotated[str, Field(min_length=1)]]


class Source(Arguments):
    """Where usage comes from. All but `type` is for Prometheus."""

    type: Literal["MetricsServer", "Prometheus"] = "MetricsServer"
    url: str = ""
    queries: Queries = Field(default_queries("node"), min_length=1, description="Cores and bytes.")
    node_label: str = Field("node", description="The label that holds a node's name.")
    window_seconds: float = Field(
        120, ge=0, le=MAX_WINDOW_SECONDS, description="How far back the queries look."
    )
    pod_queries: Queries = default_queries(*POD_LABELS)
    bearer_token_file: str | None = None
    ca_file: str | None = None
    headers: dict[str, Annotated[str, Field(coerce_numbers_to_str=True)]] = Field(
        {}, description="Sent with each query, such as a tenant's X-Scope-OrgID."
    )

    @field_validator("headers")
    @classmethod
    def _can_be_sent(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                raise ValueError(f"{name!r} is not the name of a header")
            if not (value.isascii() and value.strip().isprintable()):
                raise ValueError(f"the value of {name} must be one line of ASCII")
        return {name: value.strip() for name, value in headers.items()}

    @model_validator(mode="after")
    def _suits_its_type(self) -> Self:
        if self.type == "MetricsServer":
            if stray := sorted(self.model_fields_set - {"type"}):
                raise ValueError(f"{Source.model_fields[stray[0]].alias} needs `type: Prometheus`")
        elif not _is_web_address(self.url):
            raise ValueError("Prometheus needs a url that starts with http:// or https://")
        return self

    @property
    def node_queries(self) -> Queries:
        given = "queries" in self.model_fields_set
        return self.queries if given else default_queries(self.node_label)


def _is_web_address(text: str) -> bool:
    try:
        url = httpx.URL(text)
    except httpx.InvalidURL:
        return False
    return url.scheme in ("http", "https") and bool(url.host) and (url.port or 0) < 2**16


class UsageArgs(Arguments):
    source: Source | None = Field(
        None, description="The default is the source that another plugin names, or metrics-server."
    )
    interval_seconds: float = Field(15, ge=0.1, description="The pause between two readings.")
    stale_after_seconds: float = Field(180, gt=0, description="An older sample is not used.")
    pod_usage: bool = Field(True, description="Read pods' usage too, for reports.")

    @model_validator(mode="after")
    def _read_often_enough(self) -> Self:
        if self.interval_seconds >= self.stale_after_seconds:
            raise ValueError("intervalSeconds must be less than staleAfterSeconds")
        return self
