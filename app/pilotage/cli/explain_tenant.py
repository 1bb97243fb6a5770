"""`pilotage explain` for someone who may not list the cluster."""

import re
from collections.abc import Iterator

from rich.console import Group, RenderableType
from rich.text import Text

from pilotage.cli.explain_view import render_decision, render_notes
from pilotage.cli.terminal import indented, styled
from pilotage.engine.clock import timestamp
from pilotage.framework import ApiError
from pilotage.insight.explanation import last_said
from pilotage.insight.tenant import PodEvent, TenantView, parse_event, view_of
from pilotage.kube.actions import LiveApi
from pilotage.kube.client import Client
from pilotage.kube.listing import pages
from pilotage.model import POD, BadInput, Kind, Object, Pod

_EVENT = Kind("v1", "Event", "events", lambda meta, _: Object(*meta))


async def tenant_views(client: Client, namespace: str, name: str | None) -> list[TenantView]:
    """Of one pod, which may be gone, or of the namespace's pending pods."""
    pods: dict[str, Pod | None] = {}
    if name:
        pods[name] = await LiveApi(client, read_only=True).read(POD, f"{namespace}/{name}")
    else:
        async for page in pages(client, POD.only(namespace=namespace)):
            pods |= {each.name: each for each in map(POD.parse, page.items) if each.pending}
    unseen, events = ["the cluster's nodes and pods"], dict[str, list[PodEvent]]()
    escaped = re.sub(r"[\\,=]", r"\\\g<0>", name or "")
    about = "involvedObject.kind=Pod" + (f",involvedObject.name={escaped}" if name else "")
    try:
        async for page in pages(client, _EVENT.only(namespace=namespace), fieldSelector=about):
            for event in map(parse_event, page.items):
                events.setdefault(event.name, []).append(event)
    except ApiError as error:
        if error.status != 403:
            raise
        unseen.append(f"the Events of {namespace}")
    views = [
        view_of(f"{namespace}/{each}", pods[each], events.get(each, []), unseen)
        for each in sorted(pods)
    ]
    if name and not (views[0].pod or views[0].events):
        raise BadInput(f"there is no pod {namespace}/{name}.")
    return views


def render(view: TenantView, width: int) -> RenderableType:
    return Group(*_sections(view, width))


def _sections(view: TenantView, width: int) -> Iterator[RenderableType]:
    if view.decision:
        yield from (*render_decision(view.key, view.decision, width), "")
    yield Text.assemble(styled(view.key, "bold"), styled(f" {view.state}."))
    said = last_said(view.pod) if view.pod else ""
    for event in view.events:
        heading = styled(f"{timestamp(event.time)} {event.source}, {event.reason}: ", "cyan")
        yield indented(Text.assemble(heading, styled(event.message)))
    if said and all(said != each.message for each in view.events):
        yield indented(Text.assemble(("Its condition: ", "cyan"), styled(said)))
    yield from render_notes(view.notes)
