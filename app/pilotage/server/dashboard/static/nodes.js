// The map of the nodes: cards where there are few, and one small square each where there are many.

import { empty, h } from "./dom.js";
import { amount, byName, counted, percent, sum } from "./format.js";
import { gpu, heat, HEAT_STEPS, meter } from "./meters.js";
import { planCards, plansOf, traffic } from "./moves.js";
import { settings, showTotals } from "./node-controls.js";
import { rove } from "./roving.js";
import { address } from "./route.js";
import { selector } from "./selector.js";

export { controls } from "./node-controls.js";
export const title = "Nodes";
export const feed = "nodes";
export const count = (report) => [report.summary.nodes];

const MOST_CARDS = 72;
const MOST_GPUS_ON_A_CARD = 16;
// With more groups than this, each gets a narrow column.
const FEW_GROUPS = 12;
const MARKS = { down: "in trouble", reserved: "reserved", move: "pods to move" };

export function render(data, report) {
  const { labels, levels, usageSources } = data;
  showTotals(report?.resources ?? {});
  const chosen = settings(
    data.nodes.flatMap((node) => Object.keys(node.amounts)),
    levels.map((path) => path.at(-1)),
  );
  if (!data.nodes.length) return empty("This cluster has no nodes");
  const plans = plansOf(data.moves, report);
  const moving = traffic(plans);
  const nodes = data.nodes.map((node) => ({
    ...node,
    labels: new Map(node.labels.map((number) => labels[number])),
    marks: marksOf(node, moving.get(node.name)),
  }));
  let matching;
  try {
    matching = nodes.filter(selector(chosen.filter));
  } catch (error) {
    return empty(error.message, "Try team=payments, tier!=spot, zone in (a,b) or !gpu.");
  }
  if (!matching.length) return empty("No node matches the filter");
  const dense = matching.length > MOST_CARDS;
  const shown = matching.length < nodes.length && `${counted(matching.length, "node")} shown. `;
  return [
    legend(matching),
    rove(map(matching, levels, chosen, dense)),
    planCards(plans),
    h(
      "p.footnote",
      shown,
      usageSources.length
        ? `Real use comes from ${usageSources.join(", ")}. `
        : "Real use is not known: no plugin of this policy reports it. ",
      dense && `Filter down to ${MOST_CARDS} nodes for cards with each GPU's shares. `,
      "Arrow keys move among the nodes, and Enter opens one.",
    ),
  ];
}

/** Pairs of a kind of mark and its words, the most important first. */
function marksOf({ condition, reservedFor }, moves = []) {
  return [
    ["down", condition],
    ["reserved", reservedFor && `reserved for ${reservedFor}`],
    ...moves.map((text) => ["move", text]),
  ].filter(([, text]) => text);
}

function legend(nodes) {
  const key = (spec, attributes, text) => h("li", h(spec, attributes), text);
  const marked = new Set(nodes.flatMap((node) => node.marks.map(([kind]) => kind)));
  return h(
    "ul.legend",
    { "aria-label": "Colours" },
    HEAT_STEPS.map((from, i) => key("span.swatch", { "data-heat": i }, `${percent(from)}+`)),
    key("span.swatch", { "data-heat": "none" }, "no figure"),
    key("span.swatch.cordoned", { "data-heat": 0 }, "cordoned"),
    Object.entries(MARKS).map(
      ([kind, text]) =>
        marked.has(kind) && key("span.swatch", { "data-heat": 0, "data-mark": kind }, text),
    ),
  );
}

/** Racks of one name in two blocks are two racks, so a domain is named by its whole path. */
function map(nodes, levels, chosen, dense) {
  const path = levels.find((each) => each.at(-1) === chosen.group);
  const domain = ({ labels }) =>
    labels.has(chosen.group) ? path.flatMap((level) => labels.get(level) ?? []).join(" / ") : "";
  const groups = Map.groupBy(nodes, path ? domain : (node) => node[chosen.group]);
  const names = [...groups.keys()].sort((a, b) => !a - !b || byName(a, b));
  const side = Math.round(Math.min(Math.max(640 / Math.sqrt(nodes.length), 9), 28));
  return h(
    `div.map${dense ? ".dense" : ""}${dense && names.length > FEW_GROUPS ? ".many" : ""}`,
    { "--side": `${side}px`, "data-key": "map" },
    names.map((name) => group(name, groups.get(name), chosen, dense)),
  );
}

/** What the node has of the chosen resource and what is taken, or nothing if that is not known. */
function reading(node, { resource, measure }) {
  const [has, requested, used] = node.amounts[resource] ?? [];
  const taken = measure === "used" ? used : requested;
  return taken != null && (has || taken) ? { has, taken, share: taken / has } : null;
}

function group(name, nodes, chosen, dense) {
  nodes.sort((a, b) => byName(a.name, b.name));
  const known = nodes.map((node) => reading(node, chosen)).filter(Boolean);
  const share = sum(known.map((each) => each.taken)) / sum(known.map((each) => each.has));
  const facts = counted(nodes.length, "node") + (known.length ? ` · ${percent(share)}` : "");
  return h(
    "section.card",
    { "data-key": name, "data-large": nodes.length > MOST_CARDS },
    h("h2", name || `No ${chosen.group}`, " ", h("span.muted", facts)),
    h(
      "div.nodes",
      nodes.map((node) => nodeLink(node, chosen, dense)),
    ),
  );
}

function nodeLink(node, chosen, dense) {
  const found = reading(node, chosen);
  const show = (value) => amount(chosen.resource, value);
  const lack = chosen.resource in node.amounts ? "use not known" : "has none";
  const figures = found ? `${show(found.taken)} of ${show(found.has)}` : lack;
  const state = node.cordoned ? "cordoned" : node.tainted && !node.condition ? "tainted" : "";
  const attributes = {
    href: address({ node: node.name }),
    "data-key": node.name,
    "data-heat": found ? heat(found.share) : "none",
    "data-mark": node.marks[0]?.[0],
    tabindex: -1,
  };
  const spec = node.cordoned ? "a.node.cordoned" : "a.node";
  if (dense) {
    const marks = node.marks.map(([, text]) => text);
    const words = [node.name, found && percent(found.share), figures, state, ...marks];
    return h(spec, { ...attributes, title: words.filter(Boolean).join(" · ") });
  }
  const hidden = node.gpus.length - MOST_GPUS_ON_A_CARD;
  return h(
    spec,
    attributes,
    h("span.line", h("span.name", node.name), found && h("strong", percent(found.share))),
    meter(found?.share ?? 0),
    h("span.line.muted", h("span", figures), h("span", state)),
    node.gpus.length > 0 &&
      h("span.gpus", node.gpus.slice(0, MOST_GPUS_ON_A_CARD).map(gpu), hidden > 0 && `+${hidden}`),
    node.marks.map(([kind, text]) => h("span.flag", { "data-mark": kind }, text)),
  );
}
