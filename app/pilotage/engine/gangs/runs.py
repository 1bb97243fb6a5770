"""Telling apart the runs that share a gang's name, such as those of a CronJob.

A run is the jobs that start together: one Job, or the sister Jobs of a JobSet.
"""

from collections.abc import Callable

from pilotage.engine.gangs.membership import NEVER, Job, PodGroup

Run = dict[str, Job]


def runs_of(group: PodGroup, size_now: Callable[[Run], int]) -> list[Run]:
    """Oldest first. `size_now` gives a run's size from its members, or 0."""
    runs: list[Run] = []
    run_started = NEVER
    for name, job in sorted(group.jobs.items(), key=lambda each: each[1].first_created):
        late = run_started < job.first_created
        if runs and not (name and _starts_new_run(job, runs[-1], late, size_now)):
            runs[-1][name], run_started = job, min(run_started, job.first_bound)
        else:
            runs.append({name: job})
            run_started = job.first_bound
    return runs


def succeeded_in(run: Run) -> int:
    return sum(len(job.succeeded) + job.succeeded_and_deleted for job in run.values())


def _starts_new_run(job: Job, run: Run, late: bool, size_now: Callable[[Run], int]) -> bool:
    """It does if the run had started without it, or if each is a whole gang by itself.

    A `late` job was created after the run's first bind.
    """
    if "" in run:
        return False
    # Too few successes are a sister's part. Any other run may have lost members unseen.
    if late and not job.ever_bound and succeeded_in(run) < _count(run):
        return True
    if late:
        started = [each for each in run.values() if each.first_bound < job.first_created]
        size = max(each.size for each in started) or size_now(run)
        if sum(each.ever_bound for each in started) >= size:
            return True
    if len(job.members) < 2 or not 0 < size_now({"": job}) <= _count({"": job}):
        return False
    return late or 0 < size_now(run) <= _count(run)


def _count(run: Run) -> int:
    return sum(len(job.members) + job.succeeded_and_deleted for job in run.values())
