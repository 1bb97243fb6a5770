"""Counting work, which unlike time is the same on a busy machine."""

import sys
import tracemalloc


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


def allocated(work):
    """Bytes, counting those that are freed again, so that every copy shows."""
    total = before = 0

    def count(*_):
        nonlocal total, before
        now, peak = tracemalloc.get_traced_memory()
        total, before = total + peak - before, now
        tracemalloc.reset_peak()

    tracemalloc.start()
    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return total


def filter_runs(rig):
    """How often the filters have been run so far."""
    return rig.engine.profiles.first.all_hooks["NodeResourcesFit", "pre_filter"].calls
