// The address says what is shown: `#pending`, `#nodes?node=cpu-a1`, `#gangs?pod=ml/sweep-0`.

import { h } from "./dom.js";

export function route() {
  const [view, query] = location.hash.slice(1).split("?");
  const asked = new URLSearchParams(query);
  const kind = ["pod", "node"].find((each) => asked.has(each));
  return { view, kind, name: asked.get(kind) };
}

export const address = (kind, name) => `#${route().view}?${new URLSearchParams({ [kind]: name })}`;

/** `place` tells apart several links to one thing, so that the right one keeps the focus. */
export function link(kind, name, place = "") {
  return h("a.name", { href: address(kind, name), "data-key": `${place} ${kind} ${name}` }, name);
}

export function links(kind, names, place) {
  return names.map((name, i) => [i > 0 && ", ", link(kind, name, place)]);
}
