// What each team holds, borrows and is owed, and the waiting units in order.

import { badge, empty, h } from "./dom.js";
import { amount, andMore, counted, duration, inOrder, number, resourceName } from "./format.js";
import { link, links } from "./route.js";

export const title = "Queues";
export const feed = "queues";
export const count = ({ queued }) => [queued];

const PARTS = {
  own: "held, within its guarantee",
  borrowed: "borrowed",
  owed: "owed, and not yet held",
  wanted: "wanted beyond that",
};
const STATES = { starting: ["Starting", "good"], blocked: ["Blocked", "warning"] };
const NODES_SHOWN = 6;
// Demand has no bound, so a bar is cut off this far beyond the most that is held or owed.
const LONGEST_BAR = 1.4;

export function render({ queues, waiting, count, now }) {
  if (!queues.length && !waiting.length) {
    return empty(
      "Nobody is in the queue",
      "Pods join it through a plugin such as FairShare or Backfill, or the gate pilotage/queue.",
    );
  }
  const shared = inOrder(new Set(queues.flatMap((queue) => Object.keys(queue.held))));
  // Teams contend for devices, so those come first.
  const resources = shared.sort((a, b) => b.includes("/") - a.includes("/"));
  let place = 0;
  const rows = waiting.map((each) => unit(each, each.state === "waiting" && ++place, now));
  return [
    resources.length > 0 && legend(),
    resources.map((resource) => teams(resource, queues)),
    h("h2", waiting.length ? "Who is next" : "Nobody is waiting"),
    waiting.length > 0 && h("ol.card.rows", rows),
    count > waiting.length &&
      h("p.footnote", `${waiting.length} of ${counted(count, "unit")} are shown.`),
  ];
}

function legend() {
  const key = ([part, text]) => h("li", h("span.swatch", { "data-part": part }), text);
  return h(
    "ul.legend",
    { "aria-label": "Colours" },
    Object.entries(PARTS).map(key),
    h("li", h("span.swatch.guarantee"), "guarantee"),
  );
}

/** All bars of one resource have the same scale. Parents come before their children. */
function teams(resource, queues) {
  const depths = new Map();
  for (const { name, parent } of queues) depths.set(name, (depths.get(parent) ?? -1) + 1);
  const sharing = queues.filter((queue) => resource in queue.held);
  const most = (...keys) =>
    Math.max(...sharing.flatMap((queue) => keys.map((key) => queue[key][resource] ?? 0)));
  const owed = most("held", "share", "guarantee");
  const scale = Math.max(owed, Math.min(most("demand"), owed * LONGEST_BAR)) || 1;
  return h(
    "section.card.teams",
    { "data-key": resource },
    h("h2", resourceName(resource)),
    h(
      "ul",
      sharing.map((queue) => team(queue, resource, scale, depths.get(queue.name))),
    ),
  );
}

function team(queue, resource, scale, depth) {
  const [held, guarantee, share, demand] = ["held", "guarantee", "share", "demand"].map(
    (key) => queue[key][resource] ?? 0,
  );
  const limit = queue.limit[resource];
  const show = (value) => amount(resource, resource === "cpu" ? value * 1000 : value);
  const parts = {
    own: Math.min(held, guarantee),
    borrowed: held - guarantee,
    owed: share - held,
    wanted: demand - Math.max(held, share),
  };
  const present = Object.entries(parts).filter(([, value]) => value > scale / 1e6);
  const words = present.map(([part, value]) => `${show(value)} ${PARTS[part]}`);
  const segments = present.map(([part, value], i) =>
    h(
      "span",
      { "data-part": part, "--share": value / scale, title: words[i] },
      h("span", show(value)),
    ),
  );
  const has = (part) => present.some(([each]) => each === part);
  return h(
    "li",
    { "data-key": queue.name },
    h(
      "div",
      { "--depth": depth },
      h("p", h("strong.name", queue.name)),
      h(
        "p.muted",
        guarantee ? `guarantee ${show(guarantee)}` : "no guarantee",
        limit !== undefined && ` · limit ${show(limit)}`,
      ),
    ),
    h(
      "div.share",
      { role: "img", "aria-label": words.join("; ") || "nothing" },
      segments,
      guarantee > 0 && h("span.mark", { "--share": guarantee / scale }),
    ),
    h(
      "p.badges",
      h("span", "holds ", h("strong", show(held))),
      has("borrowed") && badge(`borrows ${show(parts.borrowed)}`, "warning"),
      has("owed") && badge(`is owed ${show(parts.owed)} more`, "good"),
    ),
  );
}

function unit(waiting, place, now) {
  const { queue, state, pods, priority, gated, since, reason, reserved, expectedStart } = waiting;
  const seconds = (time) => Date.parse(time) / 1000 - now;
  const facts = [queue, counted(pods, "pod"), `priority ${number(priority)}`, gated && "gated"];
  const shown = reserved.slice(0, NODES_SHOWN);
  return h(
    "li.unit",
    { "data-key": waiting.unit },
    h("div", place ? h("span.place", number(place)) : badge(...STATES[state])),
    h(
      "div",
      h("p", link("pod", waiting.pod, waiting.unit)),
      h("p.muted", [...facts, `waited ${duration(-seconds(since))}`].filter(Boolean).join(" · ")),
    ),
    h(
      "div",
      h("p.cause", reason),
      reserved.length > 0 &&
        h(
          "p",
          h("span.flag", { "data-mark": "reserved" }, "reserved"),
          [" ", links("node", shown), andMore(shown.length, reserved.length)],
          expectedStart
            ? `, and starts within ${duration(seconds(expectedStart))}`
            : ", and starts once pods there have ended",
        ),
    ),
  );
}
