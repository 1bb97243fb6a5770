"""kube-scheduler's Lease, which says when the lead has changed hands."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from pilotage.framework import ApiError
from pilotage.framework.policy import Policy
from pilotage.kube.client import Client
from pilotage.model import BadInput, Fields
from pilotage.model.errors import quoted

READ_SECONDS = 3.0

_NAME = "[a-z0-9][a-z0-9.-]{0,252}"


@dataclass(frozen=True)
class Term:
    """The holder and when it took the lead, both empty if there is no Lease. It `lapses` then."""

    holder: str = ""
    acquired: str = ""
    lapses: float = field(default=0, compare=False)


@dataclass(frozen=True)
class Lease:
    namespace: str
    name: str

    @classmethod
    def chosen(cls, flag: str | None, policy: Policy) -> Self | None:
        """The Lease that `--lease` names, else the policy's. A shadow has nothing to hand over."""
        election, where = policy.source.leader_election, "--lease"
        if flag is None and election and election.leader_elect is not False:
            namespace, name = election.resource_namespace, election.resource_name
            flag = f"{namespace or 'kube-system'}/{name or 'kube-scheduler'}"
            where = "leaderElection"
        if flag is not None and not re.fullmatch(f"{_NAME}/{_NAME}", flag):
            raise BadInput(f"{where}: {quoted(flag)} is not like kube-system/kube-scheduler")
        return None if flag is None or policy.mode == "shadow" else cls(*flag.split("/"))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"

    async def term(self, client: Client) -> Term:
        path = f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases/{self.name}"
        try:
            lease = await client.call("GET", path, seconds=READ_SECONDS, retries=0)
        except ApiError as error:
            if error.status != 404:
                raise
            return Term()
        spec, lapses = Fields(lease).child("spec"), 0.0
        with suppress(BadInput):
            lapses = (spec.time("renewTime") or 0) + spec.integer("leaseDurationSeconds")
        return Term(spec.text("holderIdentity"), spec.text("acquireTime"), lapses)
