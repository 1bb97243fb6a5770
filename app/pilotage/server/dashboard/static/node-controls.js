// What stands above the map: the cluster's totals, and the settings, which live in the address.

import { fill, h } from "./dom.js";
import { amount, inOrder, percent, resourceName } from "./format.js";
import { meter } from "./meters.js";
import { choose, route } from "./route.js";

const MOST_TILES = 4;
const ALWAYS_TILED = /^(cpu|memory)$|\/gpu$/;
const DEFAULTS = { group: "zone", resource: "cpu", measure: "requested", filter: "" };

const tiles = h("div.tiles");
const inputs = {
  group: h("select"),
  resource: h("select"),
  measure: h("select"),
  filter: h("input", { type: "search", placeholder: "Name, or labels: team=a,!spot" }),
};

export function controls(redraw) {
  const labels = { group: "Group by", resource: "Colour by", measure: "Show", filter: "Filter" };
  const fields = Object.entries(inputs).map(([key, input]) => {
    input.id = key;
    input.oninput = () => {
      choose({ [key]: input.value === DEFAULTS[key] ? "" : input.value });
      redraw();
    };
    return h("div", h("label", { for: key }, labels[key]), input);
  });
  inputs.filter.value = route().settings.get("filter") ?? "";
  return [tiles, h("div.fields", fields)];
}

/** The settings of the address, with the default for any that this cluster does not offer. */
export function settings(resources, levels) {
  const menus = {
    group: [["zone", "Zone"], ["pool", "Pool"], ...levels.map((level) => [level, level])],
    resource: inOrder(new Set(["cpu", ...resources])).map((each) => [each, resourceName(each)]),
    measure: Object.entries({ requested: "Requested", used: "Real use" }),
  };
  const chosen = {};
  for (const [key, input] of Object.entries(inputs)) {
    const [asked, menu] = [route().settings.get(key), menus[key]];
    const offered = menu ? menu.some(([value]) => value === asked) : asked !== null;
    chosen[key] = offered ? asked : DEFAULTS[key];
    if (menu) fill(input, menu.map(option));
    if (input.value !== chosen[key]) input.value = chosen[key];
  }
  return chosen;
}

const option = ([value, text]) => h("option", { value, "data-key": value }, text);

export function showTotals(rooms) {
  const shown = inOrder(Object.keys(rooms)).filter(
    (name) => rooms[name].requested || ALWAYS_TILED.test(name),
  );
  fill(
    tiles,
    shown.slice(0, MOST_TILES).map((resource) => tile(resource, rooms[resource])),
  );
}

function tile(resource, { allocatable, requested, used, reserved, free, largestPod }) {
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
      reserved > 0 && ` · ${show(reserved)} reserved`,
    ),
  );
}
