"""What a server's plugins report, and waiting for their background work."""

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import wait_for


def gauge(server, name):
    """The value of a gauge that exactly one plugin reports."""
    [value] = [
        sample.value
        for family in text_string_to_metric_families(server.http.get("/metrics").text)
        for sample in family.samples
        if (sample.name, sample.labels.get("name")) == ("pilotage_plugin_gauge", name)
    ]
    return value


def wait_refreshes(server, count=1):
    """Until the one plugin that refreshes has begun and ended this many more."""

    def begun():
        return server.metric("plugin_calls_total", hook="refresh")

    before = begun()
    wait_for(lambda: begun() > before + count, "refreshes")


def settled(server):
    wait_for(
        lambda: server.metric("claims") == server.metric("gang_plans") == 0, "no claim to be left"
    )
