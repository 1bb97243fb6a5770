// The map of the nodes: cards where there are few, and one small square each where there are many.

import { empty, fill, h } from "./dom.js";
import { amount, byName, counted, inOrder, percent, resourceName, sum } from "./format.js";
import { gpu, heat, HEAT_STEPS, meter } from "./meters.js";
import { rove } from "./roving.js";
import { address } from "./route.js";

export const title = "Nodes";
export const feed = "nodes";
export const count = (report) => [report.summary.nodes];

const MOST_CARDS = 72;
const MOST_GPUS_ON_A_CARD = 16;
const MOST_TILES = 4;
const ALWAYS_TILED = /^(cpu|memory)$|\/gpu$/;

const chosen = { group: "zone", resource: "cpu", measure: "requested", filter: "" };
const tiles = h("div.tiles");
const resourceMenu = h("select");

export function controls(redraw) {
  const field = (label, key, input) => {
    input.value = chosen[key];
    input.id = key;
    input.oninput = () => {
      chosen[key] = input.value;
      redraw();
    };
    return h("div", h("label", { for: key }, label), input);
  };
  const menu = (options) => h("select", Object.entries(options).map(option));
  const filter = h("input", { type: "search", placeholder: "Name, zone or pool" });
  return [
    tiles,
    h(
      "div.fields",
      field("Group by", "group", menu({ zone: "Zone", pool: "Pool" })),
      field("Colour by", "resource", resourceMenu),
      field("Show", "measure", menu({ requested: "Requested", used: "Real use" })),
      field("Filter", "filter", filter),
      legend(),
    ),
  ];
}

export function render({ nodes, usageSources }, report) {
  const rooms = report?.resources ?? {};
  const shown = inOrder(Object.keys(rooms)).filter(
    (n) => rooms[n].requested || ALWAYS_TILED.test(n),
  );
  fill(
    tiles,
    shown.slice(0, MOST_TILES).map((resource) => tile(resource, rooms[resource])),
  );
  offer(inOrder(new Set(["cpu", ...nodes.flatMap((node) => Object.keys(node.amounts))])));
  if (!nodes.length) return empty("This cluster has no nodes");

  const wanted = chosen.filter.trim().toLowerCase();
  const matching = nodes.filter(({ name, zone, pool }) =>
    `${name}\n${zone}\n${pool}`.toLowerCase().includes(wanted),
  );
  if (!matching.length) return empty("No node matches the filter");
  const dense = matching.length > MOST_CARDS;
  const groups = Map.groupBy(matching, (node) => node[chosen.group]);
  const names = [...groups.keys()].sort((a, b) => !a - !b || byName(a, b));
  const side = Math.round(Math.min(Math.max(640 / Math.sqrt(matching.length), 9), 28));
  const sections = names.map((name) => group(name, groups.get(name), dense));
  return [
    rove(h(dense ? "div.map.dense" : "div.map", { "--side": `${side}px` }, sections)),
    h(
      "p.footnote",
      usageSources.length
        ? `Real use comes from ${usageSources.join(", ")}. `
        : "Real use is not known: no plugin of this policy reports it. ",
      dense && `Filter down to ${MOST_CARDS} nodes for cards with each GPU's shares. `,
      "Arrow keys move among the nodes, and Enter opens one.",
    ),
  ];
}

const option = ([value, text]) => h("option", { value }, text);

/** The menu is left alone unless it has changed, because the reader may have it open. */
function offer(resources) {
  if (String(resources) === String([...resourceMenu.options].map((each) => each.value))) return;
  fill(
    resourceMenu,
    resources.map((resource) => option([resource, resourceName(resource)])),
  );
  if (!resources.includes(chosen.resource)) chosen.resource = "cpu";
  resourceMenu.value = chosen.resource;
}

function legend() {
  const step = (from, i) => h("li", h("span.swatch", { "data-heat": i }), `${percent(from)}+`);
  const none = h("li", h("span.swatch", { "data-heat": "none" }), "no figure");
  const cordoned = h("li", h("span.swatch.cordoned", { "data-heat": 0 }), "cordoned");
  return h("ul.legend", { "aria-label": "Colours" }, HEAT_STEPS.map(step), none, cordoned);
}

function tile(resource, { allocatable, requested, used, free, largestPod }) {
  const [show, total] = [(value) => amount(resource, value), allocatable || 1];
  const inUse = used !== null && ` · ${percent(used / total)} in use`;
  return h(
    "section.card.tile",
    h("h2", resourceName(resource)),
    h("p", h("strong", percent(requested / total)), ` of ${show(allocatable)} requested`, inUse),
    meter(requested / total, used === null ? null : used / total),
    h(
      "p.muted",
      `${show(free)} free`,
      largestPod && `, at most ${show(largestPod.amount)} on one node`,
    ),
  );
}

/** What the node has of the chosen resource and what is taken, or nothing if that is not known. */
function reading(node) {
  const [has, requested, used] = node.amounts[chosen.resource] ?? [];
  const taken = chosen.measure === "used" ? used : requested;
  return has && taken != null ? { has, taken, share: taken / has } : null;
}

function group(name, nodes, dense) {
  nodes.sort((a, b) => byName(a.name, b.name));
  const known = nodes.map(reading).filter(Boolean);
  const share = sum(known.map((each) => each.taken)) / sum(known.map((each) => each.has));
  const facts = counted(nodes.length, "node") + (known.length ? ` · ${percent(share)}` : "");
  return h(
    "section.card",
    h("h2", name || `No ${chosen.group}`, " ", h("span.muted", facts)),
    h(
      "div.nodes",
      nodes.map((node) => nodeLink(node, dense)),
    ),
  );
}

function nodeLink(node, dense) {
  const found = reading(node);
  const show = (value) => amount(chosen.resource, value);
  const lack = chosen.resource in node.amounts ? "use not known" : "has none";
  const figures = found ? `${show(found.taken)} of ${show(found.has)}` : lack;
  const state = node.cordoned ? "cordoned" : node.tainted ? "tainted" : "";
  const attributes = {
    href: address("node", node.name),
    "data-key": node.name,
    "data-heat": found ? heat(found.share) : "none",
    tabindex: -1,
  };
  const spec = node.cordoned ? "a.node.cordoned" : "a.node";
  if (dense) {
    const words = [node.name, found && percent(found.share), figures, state].filter(Boolean);
    return h(spec, { ...attributes, title: words.join(" · ") });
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
  );
}
