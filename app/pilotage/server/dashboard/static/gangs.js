// Where each gang stands.

import { badge, empty, h } from "./dom.js";
import { number } from "./format.js";
import { proposal } from "./moves.js";
import { link } from "./route.js";

export const title = "Gangs";
export const feed = "report";
export const count = ({ summary, gangs }) => [
  summary.gangs,
  gangs.some((gang) => gang.state === "waiting") && "error",
];

const STATES = new Map([
  ["waiting", ["Waiting", "error"]],
  ["gated", ["Gated", "info"]],
  ["starting", ["Starting", "info"]],
  ["unexamined", ["Not examined"]],
  ["short", ["Short", "warning"]],
  ["running", ["Running", "good"]],
]);
const MEMBERS = ["running", "pending", "missing"];
const MOST_PIPS = 32;

export function render({ gangs, summary }) {
  if (!gangs.length)
    return empty("There are no gangs", "A gang's pods start together or not at all.");
  const key = (kind) => h("li", h("span.swatch", { "data-member": kind }), kind);
  return [
    h("ul.legend", { "aria-label": "Members" }, MEMBERS.map(key)),
    h("ul.card.rows", gangs.map(row)),
    summary.gangs > gangs.length &&
      h("p.footnote", `${number(gangs.length)} of ${number(summary.gangs)} gangs are shown.`),
  ];
}

function row({ gang, state, size, running, pending, topology, pod, why, fixes, moves }) {
  const counts = [running, pending, Math.max(size - running - pending, 0)];
  const words = counts.flatMap((count, i) => (count ? `${number(count)} ${MEMBERS[i]}` : []));
  return h(
    "li.gang",
    { "data-key": gang },
    h("div", badge(...STATES.get(state))),
    h(
      "div",
      h("p", h("strong.name", gang)),
      members(counts),
      h("p.muted", words.join(", "), size && ` · needs ${number(size)}`),
    ),
    h(
      "div",
      why && h("p.cause", why),
      fixes.map((text) => h("p.fix", text)),
      proposal(moves),
      topology && h("p.muted", `within one ${topology}`),
      h("p", "Explain ", link("pod", pod)),
    ),
  );
}

/** One pip a member, or for a large gang a bar in three parts. */
function members(counts) {
  const few = counts[0] + counts[1] + counts[2] <= MOST_PIPS;
  const parts = counts.map((count, i) =>
    Array.from({ length: few ? count : Math.sign(count) }, () =>
      h("span", { "data-member": MEMBERS[i], "--count": few ? 1 : count }),
    ),
  );
  return h(few ? "div.members.few" : "div.members", { "aria-hidden": "true" }, parts);
}
