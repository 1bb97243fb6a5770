// One node: its resources, its GPUs and its pods.

import { badge, h, table } from "./dom.js";
import { amount, inOrder, number, percent, resourceName } from "./format.js";
import { gpu, meter } from "./meters.js";
import { link } from "./route.js";

export function nodePanel(node) {
  const { zone, pool, cordoned, taints, amounts, devices, pods, podCount } = node;
  return [
    h(
      "section",
      h("p.muted", [zone && `zone ${zone}`, pool && `pool ${pool}`].filter(Boolean).join(" · ")),
      h(
        "p.badges",
        cordoned && badge("cordoned", "warning"),
        taints.map((each) => badge(each)),
      ),
      table(
        ["Resource", "", "Requested>", "In use>", "Allocatable>"],
        inOrder(Object.keys(amounts)).map((resource) =>
          resourceRow(resource, ...amounts[resource]),
        ),
      ),
    ),
    devices.length > 0 &&
      h("section", h("h3", "GPUs"), table(["Device", "Shares", "Held by"], devices.map(deviceRow))),
    h(
      "section",
      h("h3", `Pods: ${number(podCount)}`),
      pods.length > 0 && table(["Pod", "CPU>", "Memory>"], pods.map(podRow)),
      podCount > pods.length && h("p.muted", `and ${number(podCount - pods.length)} more`),
    ),
  ];
}

function resourceRow(resource, has, requested, used) {
  const show = (value) => (value === null ? "" : amount(resource, value));
  const bar = has > 0 && meter(requested / has, used === null ? null : used / has);
  return [resourceName(resource), bar, show(requested), show(used), show(has)];
}

function deviceRow({ name, healthy, shares }) {
  const holders = shares.map(([pod, share]) => h("p", link("pod", pod), ` ${percent(share)}`));
  return [
    h("span.name", name),
    gpu(healthy ? shares.map(([, share]) => share) : null),
    [!healthy && badge("unhealthy", "error"), holders, healthy && !shares.length && "idle"],
  ];
}

function podRow({ pod, requests, used, state }) {
  const cell = (resource) => [
    amount(resource, requests[resource] ?? 0),
    resource in used && h("span.muted", ` uses ${amount(resource, used[resource])}`),
  ];
  return [[link("pod", pod), state && [" ", badge(state, "info")]], cell("cpu"), cell("memory")];
}
