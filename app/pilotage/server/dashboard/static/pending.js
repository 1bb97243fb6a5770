// The pending pods, in groups of like pods. Each pod opens its explanation.

import { badge, empty, h } from "./dom.js";
import { andMore, counted, number, requests } from "./format.js";
import { link, links } from "./route.js";

export const title = "Pending";
export const feed = "report";
export const count = ({ summary, pending }) => [
  summary.pending,
  pending.some((group) => group.state === "blocked") && "error",
];

const STATES = new Map([
  ["blocked", ["Fits nowhere", "error"]],
  ["gated", ["Gated", "info"]],
  ["fits", ["Fits", "good"]],
  ["placing", ["Being placed", "good"]],
  ["unexamined", ["Not examined"]],
]);
const NAMES_SHOWN = 4;

export function controls() {
  const input = h("input", { id: "filter", type: "search", placeholder: "namespace/name" });
  const submit = (event) => {
    event.preventDefault();
    const name = input.value.trim();
    if (name) link("pod", name.includes("/") ? name : `default/${name}`).click();
  };
  return h(
    "form.fields",
    { submit },
    h("div", h("label", { for: "filter" }, "Explain any pod"), input),
    h("button", "Explain"),
  );
}

export function render({ pending }) {
  if (!pending.length) return empty("No pod is pending");
  const order = [...STATES.keys()];
  const sorted = pending.toSorted((a, b) => order.indexOf(a.state) - order.indexOf(b.state));
  return [
    h("ul.card.rows", sorted.map(row)),
    h("p.footnote", "One pod of each row was judged, alone. Open any pod for its own explanation."),
  ];
}

function row(group) {
  const { count, pods, state, gang } = group;
  const names = pods.slice(0, NAMES_SHOWN);
  return h(
    "li.pending",
    h("div", badge(...STATES.get(state))),
    h(
      "div",
      h("p", links("pod", names), andMore(names.length, count)),
      group.requests &&
        h("p.muted", `${requests(group.requests)} · priority ${number(group.priority)}`),
    ),
    h(
      "div",
      h("p.cause", group.cause),
      group.node &&
        h("p", state === "fits" ? "would go to " : "on ", link("node", group.node, pods[0])),
      state === "blocked" && !gang && h("p.muted", group.message),
      group.fixes.map((fix) =>
        h("p.fix", fix.text, h("span.muted", ` opens ${counted(fix.nodeCount, "node")}`)),
      ),
    ),
  );
}
