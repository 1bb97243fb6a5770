"""Acting on the cluster through the API server."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any, TypeVar

from pilotage.framework import ApiError
from pilotage.kube.client import LONGEST_RETRY_AFTER, SERVER_TIMEOUT, Client, path_of
from pilotage.model import POD, BadInput, Json, Kind, Object, Pod

T = TypeVar("T", bound=Object)

# A Binding that is waiting after a 429 cannot be dropped, and must not outlast a handover.
LONGEST_BIND_PAUSE = 1.0

_DRY_RUN = SERVER_TIMEOUT | {"dryRun": "All"}


class LiveApi:
    """Implements `framework.Api`. With `read_only`, every write is refused before it is sent.

    With `removes_gates`, that one write is let through all the same.
    """

    live = True

    def __init__(
        self, client: Client, *, read_only: bool = False, removes_gates: bool = False
    ) -> None:
        self._client, self._read_only, self._removes_gates = client, read_only, removes_gates

    async def get(self, path: str, params: Mapping[str, str] | None = None) -> Json:
        return await self._client.call("GET", path, params)

    async def read(self, kind: Kind[T], key: str) -> T | None:
        try:
            return kind.parse(await self.get(path_of(kind, key)))
        except BadInput as error:
            raise ApiError(422, str(error)) from None
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def patch(self, kind: Kind[Any], key: str, patch: Json, subresource: str = "") -> None:
        await self._write("PATCH", path_of(kind, key, subresource), patch)

    async def bind(
        self, pod: Pod, node_name: str, annotations: Mapping[str, str], *, dry_run: bool = False
    ) -> None:
        metadata = {**_identity(pod), "annotations": annotations}
        target = {"apiVersion": "v1", "kind": "Node", "name": node_name}
        binding = {"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": target}
        path = path_of(POD, pod.key, "binding")
        await self._write("POST", path, binding, dry_run, LONGEST_BIND_PAUSE)

    async def evict(self, pod: Pod, *, dry_run: bool = False) -> None:
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        # Here a 429 is a budget's refusal, and no reason to wait.
        path = path_of(POD, pod.key, "eviction")
        await self._write("POST", path, eviction, dry_run, longest_pause=0)

    async def record_event(self, pod: Pod, reason: str, message: str) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        event = {
            "metadata": {"generateName": f"{pod.name[:200].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod", **_identity(pod)},
            "type": "Normal",
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "pilotage"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        path = path_of(POD, pod.key).rpartition("/pods/")[0]
        await self._write("POST", f"{path}/events", event)

    async def _write(
        self,
        method: str,
        path: str,
        body: Json,
        dry_run: bool = False,
        longest_pause: float = LONGEST_RETRY_AFTER,
    ) -> None:
        ungating = method == "PATCH" and body.get("spec", {}).keys() == {"schedulingGates"}
        if self._read_only and not (ungating and self._removes_gates):
            raise ApiError(403, "Pilotage only reads the cluster in this mode")
        params = _DRY_RUN if dry_run else SERVER_TIMEOUT
        await self._client.call(method, path, params, body, longest_pause=longest_pause)


def _identity(pod: Pod) -> dict[str, str]:
    # A pod that came with no UID goes by its key, which means nothing to the API server.
    uid = {} if pod.uid == pod.key else {"uid": pod.uid}
    return {"name": pod.name, "namespace": pod.namespace, **uid}
