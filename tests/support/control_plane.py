"""A real etcd and kube-apiserver on loopback, and a small client for them.

Nodes are plain objects, and a test writes the status that a controller would, unless it starts
`controllers.start_controllers` and a `kubelet.Kubelet`.
"""

import copy
import json
import ssl
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx

from tests.support import binaries
from tests.support.certificates import Authority
from tests.support.processes import Process, free_port, wait_for

TOKEN = "admin-token"
CLUSTER_SCOPED = {
    *("Node", "Namespace", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver"),
    *("VolumeAttachment", "PriorityClass", "RuntimeClass", "CustomResourceDefinition"),
    *("ClusterRole", "ClusterRoleBinding", "APIService", "FlowSchema"),
    *("ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
    *("DeviceClass", "ResourceSlice"),
}
# Finalizers and defaults that no controller is there to act on.
_NO_ADMISSION = "ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection"


def path_of(manifest, named=True):
    version, kind, metadata = manifest["apiVersion"], manifest["kind"], manifest.get("metadata", {})
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    plural = plural[:-2] + "ies" if kind.endswith("y") else plural
    scope = "" if kind in CLUSTER_SCOPED else f"/namespaces/{metadata.get('namespace', 'default')}"
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return f"{root}{scope}/{plural}" + (f"/{metadata['name']}" if named else "")


class ControlPlane:
    def __init__(self, folder, flags=()):
        self.folder = Path(folder)
        self.authority = Authority(self.folder)
        self._created, self._processes = [], []
        try:
            self._start(flags)
        except BaseException:
            self.stop()
            raise

    def _start(self, flags):
        folder, port = self.folder, free_port()
        self.etcd_url, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self.url = f"https://127.0.0.1:{port}"
        server = binaries.kubernetes("kube-apiserver")
        etcd = [
            *(binaries.etcd(), f"--data-dir={folder / 'etcd'}", "--unsafe-no-fsync"),
            *(f"--listen-client-urls={self.etcd_url}", f"--advertise-client-urls={self.etcd_url}"),
            *(f"--listen-peer-urls={peer}", f"--initial-advertise-peer-urls={peer}"),
            f"--initial-cluster=default={peer}",
            # As kubeadm has it. Without it, a quiet watch gets no bookmarks.
            "--experimental-watch-progress-notify-interval=1s",
        ]
        self.etcd = Process(etcd, folder / "etcd.log")
        self._processes.append(self.etcd)
        certificate, key = self.authority.issue("apiserver")
        (folder / "tokens.csv").write_text(f"{TOKEN},admin,admin,system:masters\n")
        command = [
            *(server, f"--etcd-servers={self.etcd_url}", f"--secure-port={port}"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=127.77.0.0/16"),
            *(f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"),
            *(f"--client-ca-file={self.authority.certificate}", "--authorization-mode=RBAC"),
            f"--token-auth-file={folder / 'tokens.csv'}",
            *(f"--service-account-key-file={key}", f"--service-account-signing-key-file={key}"),
            "--service-account-issuer=https://127.0.0.1",
            f"--disable-admission-plugins={_NO_ADMISSION}",
            *flags,
        ]
        self.apiserver = Process(command, folder / "apiserver.log")
        self._processes.append(self.apiserver)
        self.tls = ssl.create_default_context(cafile=self.authority.certificate)
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        headers = {"Authorization": f"Bearer {TOKEN}"}
        self.http = httpx.Client(
            base_url=self.url, verify=self.tls, headers=headers, timeout=120, trust_env=False
        )
        self.kubeconfig = self.write_kubeconfig("admin")
        self.wait_ready()

    def wait_ready(self):
        def ready():
            try:
                return all(
                    self.http.get(p).is_success for p in ("/readyz", "/api/v1/namespaces/default")
                )
            except httpx.TransportError:
                return False

        self.apiserver.wait_until(ready, "the API server")

    def stop(self):
        for process in reversed(self._processes):
            process.stop()

    def write_kubeconfig(self, name, user=None, server=None, namespace="default"):
        cluster = {
            "server": server or self.url,
            "certificate-authority": str(self.authority.certificate),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": user or {"token": TOKEN}}],
            "contexts": [
                {"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}
            ],
        }
        path = self.folder / f"{name}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def call(self, method, path, body=None, **params):
        headers = {"Content-Type": "application/merge-patch+json"} if method == "PATCH" else {}
        response = self.http.request(method, path, json=body, params=params, headers=headers)
        assert response.is_success, f"{method} {path}: {response.text}"
        return response.json()

    def create(self, *manifests):
        """Create objects in order, each with its `status`. Returns them as stored."""
        return [self._create(copy.deepcopy(each)) for each in manifests]

    def create_many(self, manifests):
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(self._create, map(copy.deepcopy, manifests)))

    def _create(self, manifest):
        if manifest["kind"] == "Pod":
            # With no kubelet to confirm it, a pod with a grace period would never go away.
            manifest["spec"].setdefault("terminationGracePeriodSeconds", 0)
        if manifest["kind"] == "Namespace" and (found := self.get(manifest)):
            return self.patch(found, manifest)
        stored = self.call("POST", path_of(manifest, named=False), manifest)
        if manifest["kind"] not in ("Pod", "Node", "Namespace"):
            self._created.append(stored)
        if "status" in manifest and manifest["kind"] != "Node":
            stored = self.patch(stored, {"status": manifest["status"]}, "status")
        return stored

    def get(self, manifest):
        response = self.http.get(path_of(manifest))
        return response.json() if response.is_success else None

    def patch(self, manifest, patch, subresource=None):
        return self.call("PATCH", "/".join(filter(None, (path_of(manifest), subresource))), patch)

    def delete(self, manifest, grace=0):
        response = self.http.delete(path_of(manifest), params={"gracePeriodSeconds": grace})
        assert response.is_success or response.status_code == 404, response.text

    def pods(self):
        """By name. Tests give their pods names that differ across namespaces too."""
        items = self.call("GET", "/api/v1/pods")["items"]
        return {
            each["metadata"]["name"]: each | {"apiVersion": "v1", "kind": "Pod"} for each in items
        }

    def bound(self, prefix=""):
        """The node of each bound pod whose name starts so."""
        nodes = {name: each["spec"].get("nodeName") for name, each in self.pods().items()}
        return {name: node for name, node in nodes.items() if node and name.startswith(prefix)}

    def messages(self, prefix=""):
        """The scheduler's message on each pending pod that has one."""
        return {
            name: condition.get("message", "")
            for name, each in self.pods().items()
            for condition in each["status"].get("conditions", ())
            if name.startswith(prefix)
            and (condition["type"], condition["status"]) == ("PodScheduled", "False")
        }

    def wait_bound(self, count, prefix="", seconds=40):
        def enough():
            return found if len(found := self.bound(prefix)) >= count else None

        return wait_for(
            enough, lambda: f"{count} of {prefix}*: {self.bound()} {self.messages()}", seconds
        )

    def wait_message(self, text, prefix="", count=1):
        def enough():
            return sum(text in each for each in self.messages(prefix).values()) >= count

        wait_for(enough, lambda: f"{text!r} on {prefix}*: {self.bound()} {self.messages()}")

    def reset(self):
        """Delete what the last test made. Namespaces stay, as nothing would finalize them."""
        for namespace in {each["metadata"]["namespace"] for each in self.pods().values()}:
            self.call("DELETE", f"/api/v1/namespaces/{namespace}/pods", gracePeriodSeconds=0)
        self.call("DELETE", "/api/v1/nodes")
        while self._created:
            self.delete(self._created.pop())
