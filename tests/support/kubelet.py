"""A stand-in for every node's kubelet, which cannot run here. It runs no containers."""

import threading
import time
from datetime import UTC, datetime

from tests.support.control_plane import path_of

_MERGE = {"Content-Type": "application/strategic-merge-patch+json"}


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


class Kubelet:
    """Marks each bound pod Running and Ready, once, and lets terminating ones go after `linger` s.

    Use it in a `with`. A test may then change a pod with `report`, and the change stays.
    """

    def __init__(self, plane, pause=0.1, linger=0):
        self._plane, self._pause, self._linger = plane, pause, linger
        self._started, self._ends = set(), {}
        self._stopping, self._failure = threading.Event(), None
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def report(self, pod, phase="Running", ready=True):
        """Write a pod's status, unless the pod is gone or another has taken its name."""
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": now}
        status = {"phase": phase, "conditions": [condition]}
        status["startTime"] = pod["status"].get("startTime", now)
        body = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        self._check(self._plane.http.patch(f"{path_of(pod)}/status", json=body, headers=_MERGE))

    def _run(self):
        try:
            while not self._stopping.wait(self._pause):
                for pod in self._plane.call("GET", "/api/v1/pods", fieldSelector="spec.nodeName!=")[
                    "items"
                ]:
                    self._sync(pod | {"apiVersion": "v1", "kind": "Pod"})
        except Exception as error:
            self._failure = error

    def _sync(self, pod):
        uid, finished = pod["metadata"]["uid"], pod["status"]["phase"] in ("Succeeded", "Failed")
        if "deletionTimestamp" in pod["metadata"]:
            if self._ends.setdefault(uid, time.monotonic() + self._linger) > time.monotonic():
                return
            if not finished:  # The Job controller holds on to a pod until it has ended.
                self.report(pod, "Failed", ready=False)
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": uid}}
            self._check(self._plane.http.request("DELETE", path_of(pod), json=options))
        elif uid not in self._started and not finished:
            self._started.add(uid)
            self.report(pod)

    @staticmethod
    def _check(response):
        replaced = response.status_code == 422 and "metadata.uid" in response.text
        assert response.is_success or response.status_code in (404, 409) or replaced, response.text
