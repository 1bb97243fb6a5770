// The pending pods, in groups of like pods. Each pod opens its explanation.

import { badge, empty, h } from "./dom.js";
import { andMore, counted, number, requests } from "./format.js";
import { proposal } from "./moves.js";
import { otherScheduler } from "./pod-panel.js";
import { link, links } from "./route.js";

export const title = "Pending";
export const feed = "report";
export const count = ({ summary, pending }) => [
  summary.pending,
  pending.some((group) => stateOf(group) === "blocked") && "error",
];

const STATES = new Map([
  ["blocked", ["Fits nowhere", "error"]],
  ["unserved", ["Not served", "warning"]],
  ["refused", ["Refused", "warning"]],
  ["members", ["Incomplete", "warning"]],
  ["turn", ["Queued", "info"]],
  ["victims", ["Preempting", "info"]],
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
  const field = h("div", h("label", { for: "filter" }, "Explain any pod"), input);
  return [h("form.fields", { submit }, field, h("button", "Explain"))];
}

export function render({ pending }) {
  if (!pending.length) return empty("No pod is pending");
  const order = [...STATES.keys()];
  const sorted = pending.toSorted((a, b) => order.indexOf(stateOf(a)) - order.indexOf(stateOf(b)));
  return [
    h("ul.card.rows", sorted.map(row)),
    h("p.footnote", "One pod of each row was judged, alone. Open any pod for its own explanation."),
  ];
}

/** Room is not all that a pod needs: its scheduler has to place it too. */
function stateOf({ state, unserved, failure, waitsFor }) {
  if (state !== "fits") return waitsFor || state;
  return unserved ? "unserved" : failure ? "refused" : state;
}

function row(group) {
  const { pods, state, gang, unserved, failure } = group;
  const refused = state === "fits" && failure;
  return h(
    "li.pending",
    { "data-key": pods[0] },
    h("div", badge(...STATES.get(stateOf(group)))),
    h(
      "div",
      names(group),
      group.requests &&
        h("p.muted", `${requests(group.requests)} · priority ${number(group.priority)}`),
    ),
    h(
      "div",
      unserved && h("p.cause", otherScheduler(group)),
      h(unserved && state === "fits" ? "p" : "p.cause", group.cause),
      group.node && h("p", state === "fits" ? "would go to " : "on ", link("node", group.node)),
      stateOf(group) === "blocked" && !gang && h("p.muted", group.message),
      refused && h("p.muted", `Its scheduler last said: ${failure}`),
      group.fixes.map((fix) =>
        h("p.fix", fix.text, h("span.muted", ` opens ${counted(fix.nodeCount, "node")}`)),
      ),
      proposal(group.moves),
    ),
  );
}

function names({ pods, count }) {
  const [first, rest] = [pods.slice(0, NAMES_SHOWN), pods.slice(NAMES_SHOWN)];
  const unlisted = `${andMore(pods.length, count)}: type a name into “Explain any pod”.`;
  return [
    h("p", links("pod", first)),
    rest.length > 0 &&
      h(
        "details",
        h("summary", andMore(first.length, count)),
        h("p", links("pod", rest), count > pods.length && unlisted),
      ),
  ];
}
