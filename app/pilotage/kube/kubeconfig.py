"""Where the API server is and who we are, from kubeconfig files or the pod's service account.

The loaders of lightkube and kubernetes_asyncio cannot open a file that PowerShell saved as UTF-16,
and drop `as`, so they would act as another user. lightkube also drops `proxy-url` and
`tls-server-name`, and does not merge files.
"""

import base64
import binascii
import os
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from pilotage.files.objects import read_document
from pilotage.model import BadInput, Fields, Json
from pilotage.model.errors import did_you_mean

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

# PEM text, or the file that holds it.
Pem = bytes | Path
_TOLD_OF_A_CLUSTER = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
)


class NoCluster(BadInput):
    """Nothing on this machine names a cluster."""


@dataclass(frozen=True)
class Exec:
    """A program that prints credentials, as EKS, GKE and AKS use."""

    argv: tuple[str, ...]
    env: dict[str, str] = field(repr=False)
    api_version: str
    install_hint: str
    cluster_info: Json | None


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str = "default"
    authority: Pem | None = None
    insecure: bool = False
    server_name: str = ""
    proxy: str = field(default="", repr=False)
    token: str = field(default="", repr=False)
    token_file: Path | None = None
    certificate: Pem | None = None
    key: Pem | None = field(default=None, repr=False)
    exec: Exec | None = None
    headers: tuple[tuple[str, str], ...] = field(default=(), repr=False)


def find_connection(kubeconfig: Path | None, context: str | None) -> Connection:
    """The file given, else $KUBECONFIG, else the service account, else ~/.kube/config."""
    if kubeconfig:
        return from_kubeconfigs([kubeconfig], context)
    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(each) for each in listed.split(os.pathsep) if each]
        if not any(path.exists() for path in paths):
            raise BadInput(f"KUBECONFIG names no file that exists: {listed}")
        return from_kubeconfigs([path for path in paths if path.exists()], context)
    if not context and (connection := from_service_account(SERVICE_ACCOUNT)):
        return connection
    if (usual := Path.home() / ".kube" / "config").exists():
        return from_kubeconfigs([usual], context)
    raise NoCluster("no cluster: give --kubeconfig, --snapshot or --demo, or set KUBECONFIG")


def from_service_account(folder: Path) -> Connection | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host or not (folder / "token").exists():
        return None
    port, namespace = os.environ.get("KUBERNETES_SERVICE_PORT", "443"), folder / "namespace"
    return Connection(
        server=f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}",
        namespace=namespace.read_text().strip() if namespace.exists() else "default",
        authority=folder / "ca.crt",
        token_file=folder / "token",
    )


@dataclass(frozen=True)
class _Entry:
    """A named cluster, user or context. Its paths are relative to its own file."""

    fields: Fields
    folder: Path

    def path(self, key: str) -> Path | None:
        return self.folder / text if (text := self.fields.text(key)) else None

    def pem(self, key: str) -> Pem | None:
        try:
            return base64.b64decode(self.fields.text(f"{key}-data")) or self.path(key)
        except (binascii.Error, ValueError):
            raise self.fields.error(f"{key}-data", "is not base64") from None


def from_kubeconfigs(paths: list[Path], context_name: str | None) -> Connection:
    """Files merge as they do for kubectl: the first to set something wins."""
    entries: dict[str, dict[str, _Entry]] = {"context": {}, "cluster": {}, "user": {}}
    for path in paths:
        document = Fields(read_document(path))
        try:
            context_name = context_name or document.text("current-context")
            for section, named in entries.items():
                for each in document.children(f"{section}s"):
                    named.setdefault(each.text("name"), _Entry(each.child(section), path.parent))
        except BadInput as error:
            raise BadInput(f"{path}: {error}") from None

    def entry(section: str, name: str) -> _Entry:
        if name not in entries[section]:
            problem = f"there is no {section} {name!r}" if name else f"no {section} is chosen"
            raise BadInput(f"{problem}.{did_you_mean(name, entries[section])}")
        return entries[section][name]

    try:
        context = entry("context", context_name or "").fields
        user = entry("user", context.text("user")) if context.text("user") else None
        cluster = entry("cluster", context.text("cluster"))
        return _connection(context, cluster, user or _Entry(Fields({}), Path()))
    except BadInput as error:
        raise BadInput(f"{os.pathsep.join(map(str, paths))}: {error}") from None


def _connection(context: Fields, cluster: _Entry, user: _Entry) -> Connection:
    server, who = cluster.fields.required("server"), user.fields
    headers = [("Impersonate-Group", group) for group in who.texts("as-groups")]
    for key, header in (("as", "Impersonate-User"), ("as-uid", "Impersonate-Uid")):
        headers += [(header, who.text(key))] if who.text(key) else []
    for key in (extra := who.child("as-user-extra")).raw:
        headers += ((f"Impersonate-Extra-{quote(str(key), safe='')}", v) for v in extra.texts(key))
    provided = who.child("auth-provider").child("config")
    return Connection(
        server=server if "://" in server else f"https://{server}",
        namespace=context.text("namespace", "default"),
        authority=cluster.pem("certificate-authority"),
        insecure=cluster.fields.flag("insecure-skip-tls-verify"),
        server_name=cluster.fields.text("tls-server-name"),
        proxy=cluster.fields.text("proxy-url"),
        token=who.text("token") or provided.text("id-token"),
        token_file=user.path("tokenFile"),
        certificate=user.pem("client-certificate"),
        key=user.pem("client-key"),
        exec=_exec(user, cluster) if "exec" in who else None,
        headers=tuple(headers),
    )


def _exec(user: _Entry, cluster: _Entry) -> Exec:
    fields = user.fields.child("exec")
    command = fields.required("command")
    return Exec(
        argv=(
            str((user.folder / command).absolute()) if os.sep in command else command,
            *fields.texts("args"),
        ),
        env={each.required("name"): each.text("value") for each in fields.children("env")},
        api_version=fields.text("apiVersion", "client.authentication.k8s.io/v1"),
        install_hint=fields.text("installHint"),
        cluster_info=_cluster_info(cluster) if fields.flag("provideClusterInfo") else None,
    )


def _cluster_info(cluster: _Entry) -> Json:
    """As kubectl tells a credential plugin."""
    info = {key: cluster.fields.raw[key] for key in _TOLD_OF_A_CLUSTER if key in cluster.fields}
    if authority := cluster.pem("certificate-authority"):
        try:
            info["certificate-authority-data"] = base64.b64encode(read_pem(authority)).decode()
        except OSError as error:
            raise cluster.fields.error("certificate-authority", str(error)) from None
    for each in cluster.fields.children("extensions"):
        if each.text("name") == "client.authentication.k8s.io/exec":
            info["config"] = each.raw.get("extension")
    return info


def read_pem(pem: Pem) -> bytes:
    return pem.read_bytes() if isinstance(pem, Path) else pem
