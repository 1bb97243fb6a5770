"""Counting work, which unlike time is the same on a busy machine."""

import sys


def calls(work):
    """How many functions it calls, those written in C too."""
    total = 0

    def count(_frame, event, _argument):
        nonlocal total
        total += event in ("call", "c_call")

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return total


def filter_runs(rig):
    """How often the filters have been run so far."""
    return rig.engine.profiles.first.all_hooks["NodeResourcesFit", "pre_filter"].calls
