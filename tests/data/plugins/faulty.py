"""A plugin that goes wrong in the way, and at the point, that a pod's labels ask for."""

import sys
import time

from pilotage.framework import Plugin


def loop():
    while True:
        pass


def stubborn_loop():
    while True:
        try:  # noqa: SIM105
            loop()
        except:  # noqa: E722
            pass


FAULTS = {
    "raises": lambda: 1 / 0,
    "exits": sys.exit,
    "nan": lambda: float("nan"),
    "text": lambda: "fine",
    "sleeps": lambda: time.sleep(600),
    "loops": loop,
    "loops-in-bare-except": stubborn_loop,
}


def at(hook, pod, otherwise=None):
    return FAULTS[pod.labels["fault"]]() if pod.labels.get("at") == hook else otherwise


class Faulty(Plugin):
    def pre_filter(self, pod):
        return at("pre_filter", pod)

    def filter(self, pod, node):
        return at("filter", pod)

    def score(self, pod, node):
        return at("score", pod, 1)

    def reserve(self, pod, node_name):
        return at("reserve", pod)

    async def permit(self, pod, node_name):
        return at("permit", pod)

    def pre_bind(self, pod, node_name):
        return at("pre_bind", pod)
