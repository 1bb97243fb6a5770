// One node: its resources, its GPUs and its pods.

import { badge, h, section, table } from "./dom.js";
import { amount, inOrder, number, percent, resourceName } from "./format.js";
import { gpu, meter } from "./meters.js";
import { link } from "./route.js";

export function nodePanel(node) {
  const { zone, pool, cordoned, condition, reservedFor, taints, amounts } = node;
  const { devices, pods, podCount } = node;
  const asked = pods.flatMap((pod) => Object.keys(pod.requests));
  const columns = inOrder(new Set(["cpu", "memory", ...asked])).filter((name) => name !== "pods");
  const headings = ["Pod", ...columns.map((name) => `${resourceName(name)}>`)];
  const podRows = pods.map((pod) => podRow(pod, columns));
  return [
    h(
      "section",
      h("p.muted", [zone && `zone ${zone}`, pool && `pool ${pool}`].filter(Boolean).join(" · ")),
      h(
        "p.badges",
        condition && badge(condition, "error"),
        reservedFor && h("span.flag", { "data-mark": "reserved" }, `reserved for ${reservedFor}`),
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
      section("GPUs", table(["Device", "Shares", "Held by"], devices.map(deviceRow))),
    h(
      "section",
      { "data-key": "pods" },
      h("h3", `Pods: ${number(podCount)}`),
      pods.length > 0 && table(headings, podRows),
      podCount > pods.length && h("p.muted", `and ${number(podCount - pods.length)} more`),
    ),
  ];
}

function resourceRow(resource, has, requested, used) {
  const show = (value) => (value === null ? "" : amount(resource, value));
  const bar = meter(requested && requested / has, used === null ? null : used / has);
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

function podRow({ pod, requests, used, state }, columns) {
  const cell = (resource) => [
    resource in requests && amount(resource, requests[resource]),
    resource in used && h("span.muted", ` uses ${amount(resource, used[resource])}`),
  ];
  return [[link("pod", pod), state && [" ", badge(state, "info")]], ...columns.map(cell)];
}
