"""A policy that has been read, checked and resolved against the plugins at hand."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from pilotage.files.objects import read_document
from pilotage.framework import upstream
from pilotage.framework.extenders import ignored_by_scheduler
from pilotage.framework.plugin import Plugin
from pilotage.framework.policy_file import Mode, PolicyFile, ProfileEntry
from pilotage.framework.policy_id import policy_id
from pilotage.framework.profile import Profile, as_if_enforced, resolve_profile
from pilotage.framework.registry import Registry
from pilotage.framework.validation import validated
from pilotage.model import BadInput, Json
from pilotage.model.errors import did_you_mean


@dataclass(frozen=True)
class Policy:
    source: PolicyFile
    profiles: tuple[Profile, ...]
    registry: Registry
    # A short hash of the policy and its plugin files.
    id: str
    # The policy's file and then its plugins', if it came from one that can be read again.
    files: tuple[Path, ...] = ()
    # The file that it came from, if that held nothing.
    empty_file: Path | None = None

    @property
    def mode(self) -> Mode:
        return self.source.mode


def load_policy(path: Path | None) -> Policy:
    """The policy in a file, or the default one."""
    if path is None:
        return parse_policy({})
    raw = read_document(path)
    try:
        policy = parse_policy(raw or {}, path.parent)
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
    files = (path, *(path.parent / name for name in policy.source.load)) if path.is_file() else ()
    return replace(policy, files=files, empty_file=path if raw is None else None)


def enforcing_all(policy: Policy) -> Policy:
    """The policy as it would be without any `audit: true` or `onError: skip`."""
    profiles = []
    for each in policy.profiles:
        whole = as_if_enforced(each.source, policy.registry, each.name)
        strict = {name: replace(one, skip_on_error=False) for name, one in whole.plugins.items()}
        ignored = ignored_by_scheduler(policy.source.extenders)
        profiles.append(_ignoring(replace(whole, plugins=strict), ignored))
    return replace(policy, profiles=tuple(profiles))


def id_on_disk(path: Path) -> str:
    """The id that `load_policy` would give now, without running the plugin files."""
    source = validated(PolicyFile, read_document(path) or {})
    return policy_id(source, [(path.parent / name).read_bytes() for name in source.load])


def parse_policy(raw: Json, folder: Path = Path(), plugins: Iterable[type[Plugin]] = ()) -> Policy:
    source = validated(PolicyFile, raw)
    registry = Registry()
    registry.of_the_scheduler.update(source.pass_on)
    for plugin in plugins:
        registry.add(plugin)
    code = []
    for i, name in enumerate(source.load):
        try:
            code.append(registry.load_file(folder / name))
        except (BadInput, OSError) as error:
            raise BadInput(f"load[{i}]: {error}") from None

    profiles: list[Profile] = []
    for i, entry in enumerate(source.profiles or [ProfileEntry()]):
        if any(other.name == entry.scheduler_name for other in profiles):
            raise BadInput(f"profiles[{i}].schedulerName: {entry.scheduler_name} is used twice")
        profile = resolve_profile(entry, registry, f"profiles[{i}]")
        profiles.append(_ignoring(profile, ignored_by_scheduler(source.extenders)))
    _check_take_over(source)
    _check_shared_args(profiles)
    return Policy(source, tuple(profiles), registry, policy_id(source, code))


def _ignoring(profile: Profile, resources: set[str]) -> Profile:
    """kube-scheduler hands its NodeResourcesFit what extenders have it ignore, and so do we."""
    if not resources or not (fit := profile.plugins.get(upstream.RESOURCE_FIT)):
        return profile
    ignored = sorted({*dict(fit.args)["ignored_resources"], *resources})
    fit = replace(fit, args=fit.args.model_copy(update={"ignored_resources": ignored}))
    return replace(profile, plugins=profile.plugins | {fit.name: fit})


def _check_shared_args(profiles: list[Profile]) -> None:
    first: dict[tuple[str, str], tuple[str, object]] = {}
    for i, profile in enumerate(profiles):
        for name, enabled in profile.plugins.items():
            for key in enabled.plugin.shared_args:
                value = getattr(enabled.args, key, None)
                other, theirs = first.setdefault((name, key), (profile.name, value))
                if value != theirs:
                    raise BadInput(f"profiles[{i}]: {name} must have the same {key} as in {other}")


def _check_take_over(source: PolicyFile) -> None:
    if source.take_over and source.mode == "advise":
        raise BadInput("takeOver: needs `mode: decide`, where Pilotage's choice is final")
    for i, name in enumerate(source.take_over):
        if name in upstream.DEFAULT_PROFILE and name not in upstream.MAY_TAKE_OVER:
            raise BadInput(f"takeOver[{i}]: kube-scheduler must go on running {name}")
        if name not in upstream.MAY_TAKE_OVER:
            hint = did_you_mean(name, upstream.MAY_TAKE_OVER)
            raise BadInput(f"takeOver[{i}]: kube-scheduler has no plugin {name!r}.{hint}")
