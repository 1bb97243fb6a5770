"""A real Prometheus, scraping a stand-in for the kubelets' cAdvisor."""

import json
import time

import httpx

from tests.support import binaries
from tests.support.http_stub import HttpStub
from tests.support.processes import Process, free_port


def start_prometheus(folder, job, port):
    """Its process and its address, once it answers. It scrapes that port twice a second."""
    targets = [{"targets": [f"127.0.0.1:{port}"]}]
    scrape = {"job_name": job, "scrape_interval": "500ms", "static_configs": targets}
    (folder / "prometheus.json").write_text(json.dumps({"scrape_configs": [scrape]}))
    address = f"127.0.0.1:{free_port()}"
    command = [
        *(binaries.prometheus(), f"--config.file={folder / 'prometheus.json'}"),
        *(f"--storage.tsdb.path={folder / 'data'}", f"--web.listen-address={address}"),
    ]
    process = Process(command, folder / "prometheus.log")
    process.wait_until(lambda: "Server is ready" in process.output(), "Prometheus")
    return process, f"http://{address}"


class Prometheus:
    """`usage` gives each node's cores and bytes, which a pod `on-NODE` uses.

    Each node also had a large pod that ended, and a large run of `on-NODE` that was killed, a
    minute before the start. Both were idle. The label `host` repeats `node`.
    """

    def __init__(self, folder, usage):
        binaries.prometheus()  # It may have to be fetched, which the samples must not wait for.
        self._usage = usage
        self._start = int(time.time()) - 180
        self._exporter = HttpStub(self._scrape)
        self.process, self.url = start_prometheus(folder, "cadvisor", self._exporter.port)
        try:
            self.process.wait_until(self._caught_up, "Prometheus to have three minutes of samples")
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.stop()
        self._exporter.stop()

    def _scrape(self, _path):
        """Every second since three minutes before the start, so that a rate is right at once.

        Prometheus drops the samples that it has already, and a missed scrape leaves no gap.
        """
        lines = []
        for name, (cores, size) in self._usage.items():
            common = f'node="{name}",host="{name}",namespace="default",container="main"'
            for dead in (f"on-{name}", "ended"):
                series = f'container_memory_working_set_bytes{{{common},pod="{dead}",id="/old"}}'
                lines.append(f"{series} {8 * size} {(self._start + 120) * 1000}\n")
            labels = f'{{{common},pod="on-{name}",id="/new"}}'
            for clock in range(self._start, int(time.time()) + 1):
                seconds, stamp = 1000 + cores * (clock - self._start), clock * 1000
                lines.append(f"container_cpu_usage_seconds_total{labels} {seconds} {stamp}\n")
                lines.append(f"container_memory_working_set_bytes{labels} {size} {stamp}\n")
        return 200, "".join(lines)

    def _caught_up(self):
        query = {"query": "time() - timestamp(container_cpu_usage_seconds_total) < 2"}
        try:
            response = httpx.get(f"{self.url}/api/v1/query", params=query, trust_env=False)
        except httpx.TransportError:
            return False
        return response.is_success and response.json()["data"]["result"]
