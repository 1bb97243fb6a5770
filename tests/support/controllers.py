"""The real kube-controller-manager, for a control plane of the test's own.

Its garbage collector and finalizers would outlive a test on the plane that tests share.
"""

from contextlib import ExitStack, contextmanager

from tests.support import binaries
from tests.support.control_plane import ControlPlane
from tests.support.kubelet import Kubelet
from tests.support.processes import Process

# Not the node lifecycle controller: with no heartbeats, it would taint every node.
CONTROLLERS = (
    *("deployment", "replicaset", "statefulset", "daemonset", "job", "disruption"),
    *("garbagecollector", "persistentvolume-binder", "ephemeral-volume"),
)


def start_controllers(plane, controllers=CONTROLLERS, *flags):
    """The process, once it has started its controllers. The caller stops it."""
    command = [
        binaries.kubernetes("kube-controller-manager"),
        *(f"--kubeconfig={plane.kubeconfig}", f"--controllers={','.join(controllers)}"),
        *("--secure-port=0", "--leader-elect=false", "--pvclaimbinder-sync-period=1s"),
        *("--kube-api-qps=1000", "--kube-api-burst=1000"),
        f"--flex-volume-plugin-dir={plane.folder / 'flex'}",
        *flags,
    ]
    process = Process(command, plane.folder / "controller-manager.log")

    def started():
        return process.output().count('"Started controller"') >= len(controllers)

    try:
        process.wait_until(started, "kube-controller-manager to start")
    except BaseException:
        process.stop()
        raise
    return process


@contextmanager
def managed_plane(folder, controllers=CONTROLLERS, **kubelet_options):
    """A control plane with its controllers but no scheduler, and its kubelet."""
    with ExitStack() as stack:
        plane = ControlPlane(folder)
        stack.callback(plane.stop)
        stack.callback(start_controllers(plane, controllers).stop)
        yield plane, stack.enter_context(Kubelet(plane, **kubelet_options))
