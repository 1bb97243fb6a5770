"""Telling apart the runs that share a gang's name, such as those of a CronJob.

A run is the jobs that start together: one Job, or the sister Jobs of a JobSet.
"""

from collections.abc import Callable

from pilotage.engine.gangs.membership import Job, PodGroup

Run = dict[str, Job]


def runs_of(group: PodGroup, size_now: Callable[[Run], int]) -> list[Run]:
    """Oldest first. `size_now` gives a run's size from its members, or 0."""
    runs: list[Run] = []
    for name, job in sorted(group.jobs.items(), key=lambda each: each[1].first_created):
        if runs and not (name and _begins_anew(job, runs[-1], size_now)):
            runs[-1][name] = job
        else:
            runs.append({name: job})
    return runs


def _begins_anew(job: Job, run: Run, size_now: Callable[[Run], int]) -> bool:
    """It does if the run had started without it, or if each is a whole gang by itself."""
    if "" in run:
        return False
    started = [each for each in run.values() if each.first_bound < job.first_created]
    if started:
        size = max(each.size for each in started) or size_now(run)
        if sum(each.ever_bound for each in started) >= size:
            return True
    if len(job.members) < 2:
        return False
    return all(0 < size_now(each) <= _count(each) for each in ({"": job}, run))


def _count(run: Run) -> int:
    return sum(len(job.members) + job.succeeded_and_deleted for job in run.values())
