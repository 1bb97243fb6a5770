"""The version of Kubernetes. It is kept as an object, so snapshots and recordings have it too."""

import re
from dataclasses import dataclass

from pilotage.model.errors import quoted
from pilotage.model.fields import Fields, Json
from pilotage.model.meta import Kind, Meta, Object

Version = tuple[int, int]
# That of a cluster that does not say, as in a snapshot of the first format.
ASSUMED: Version = 1, 34
NAME = "cluster"


@dataclass(frozen=True, slots=True)
class KubernetesVersion(Object):
    version: Version


def _build(meta: Meta, fields: Fields) -> KubernetesVersion:
    if not (found := re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})", text := fields.required("version"))):
        raise fields.error("version", f"{quoted(text)} is not like v1.34")
    return KubernetesVersion(*meta, (int(found[1]), int(found[2])))


VERSION = Kind(
    "pilotage/v2", "KubernetesVersion", "version", _build, ("version",), False, optional=True
)


def version_object(reply: Json) -> Json:
    """From the API server's `/version`. A server that emulates an older release follows that."""
    emulated = f"v{reply.get('emulationMajor')}.{reply.get('emulationMinor')}"
    version = emulated if reply.get("emulationMinor") else reply.get("gitVersion")
    return {"metadata": {"name": NAME}, "version": version}
