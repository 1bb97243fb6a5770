import pytest

from tests.support.chart import Replica, account
from tests.support.control_plane import ControlPlane
from tests.support.proxy import Proxy
from tests.support.serving import policy, start_scheduler


@pytest.fixture(scope="session")
def shared_plane(tmp_path_factory):
    plane = ControlPlane(tmp_path_factory.mktemp("plane"))
    yield plane
    plane.stop()


@pytest.fixture
def plane(shared_plane):
    """A real API server with no nodes and no pods."""
    yield shared_plane
    shared_plane.reset()


@pytest.fixture(params=["advise", "decide"])
def mode(request):
    return request.param


@pytest.fixture
def scheduler(plane):
    """Starts kube-scheduler with a configuration, and stops it after the test."""
    started = []

    def start(config=None, *flags, **options):
        started.append(start_scheduler(plane, config, *flags, **options))
        return started[-1]

    yield start
    for process in started:
        process.stop()


@pytest.fixture
def stack(plane, serve, scheduler):
    """Starts Pilotage with a policy, and kube-scheduler with what `scheduler-config` writes.

    Both have only the roles that the chart would give them.
    """

    def start(*args, kubeconfig=None, flags=(), values=None, **options):
        config = policy(*args, **options)
        roles = account(plane, config, **(values or {}))
        server = serve("--kubeconfig", kubeconfig or roles, *flags, config=config, wait=False)
        server.scheduler = scheduler(server.scheduler_config(), kubeconfig=roles)
        server.wait_ready()
        return server

    return start


@pytest.fixture
def proxies(plane):
    """Starts proxies in front of the API server, and stops them after the test."""
    started = []

    def start():
        started.append(Proxy(plane))
        return started[-1]

    yield start
    for proxy in started:
        proxy.stop()


@pytest.fixture
def replica(plane, tmp_path):
    """Starts a pod of an installed chart, and stops it after the test."""
    started = []

    def start(objects, proxy=None):
        started.append(Replica(plane, objects, tmp_path, proxy))
        return started[-1]

    yield start
    for each in started:
        each.stop()
    for each in started:
        output = each.process.output()
        print(output[-4000:], each.scheduler.output()[-2000:])
        assert "Traceback" not in output
        assert each.token not in output
