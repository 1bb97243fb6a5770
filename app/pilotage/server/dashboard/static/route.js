// The address says all that is shown: `#pending`, `#nodes?group=pool&node=cpu-a1`.

import { h } from "./dom.js";

const PANELS = ["pod", "node"];

// The address without its panel, and how many panels have been opened on top of it.
let [base, depth] = [null, 0];

export function route() {
  const [, view, query] = location.hash.match(/^#?([^?]*)\??(.*)/);
  const settings = new URLSearchParams(query);
  const kind = PANELS.find((each) => settings.has(each));
  const name = settings.get(kind);
  for (const each of PANELS) settings.delete(each);
  return { view: view || "nodes", settings, kind, name };
}

/** The present view, with some of its settings changed. An empty one is left out. */
export function address(changes = {}) {
  const { view, settings } = route();
  for (const [key, value] of Object.entries(changes)) {
    if (value) settings.set(key, value);
    else settings.delete(key);
  }
  return `#${view}${settings.size ? `?${settings}` : ""}`;
}

export function choose(changes) {
  history.replaceState(history.state, "", (base = address(changes)));
}

/** Call it on each new address. A panel always has its view before it in the history. */
export function arrive() {
  const [here, { kind }] = [location.hash, route()];
  if (history.state) depth = history.state.depth;
  else if (kind && address() !== base) {
    history.replaceState({ depth: 0 }, "", address());
    history.pushState({ depth: (depth = 1) }, "", here);
  } else history.replaceState({ depth: (depth = kind ? depth + 1 : 0) }, "");
  base = address();
}

/** Go back to the view, so that Back does not open the panels again. */
export function leavePanels() {
  if (depth) history.go(-depth);
  depth = 0;
}

export function link(kind, name, text = name) {
  return h("a.name", { href: address({ [kind]: name }), "data-key": `${kind} ${name}` }, text);
}

export function links(kind, names) {
  return names.map((name, i) => [i > 0 && ", ", link(kind, name)]);
}
