// Building elements. Every string becomes a text node, so nothing from a cluster is ever markup.

import { patch } from "./patch.js";

/** `h("p.muted", { title }, "text", child)`. Keys that start with `--` set CSS variables. */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child || child === 0);
}

/** Make an element hold these children, changing no more of it than differs. */
export function fill(element, ...children) {
  const nodes = present(children).map((each) => (each instanceof Node ? each : new Text(each)));
  patch(element, nodes);
}

export function section(heading, ...content) {
  return h("section", { "data-key": heading }, h("h3", heading), content);
}

export function empty(title, ...more) {
  return h("div.empty", h("h2", title), more.length > 0 && h("p", more));
}

export function badge(text, tone) {
  return h("span.badge", { "data-tone": tone }, text);
}

/** A heading that ends in `>` stands over numbers. A row is known by the text of its first cell. */
export function table(headings, rows) {
  const cell = (tag, column) => (headings[column].endsWith(">") ? `${tag}.number` : tag);
  const labels = headings.map((text) => text.replace(/>$/, ""));
  const head = labels.map((text, i) => h(cell("th", i), { scope: "col" }, text));
  const body = rows.map((row) => {
    const cells = row.map((content, i) => h(cell("td", i), { "data-label": labels[i] }, [content]));
    return h("tr", { "data-key": cells[0].textContent }, cells);
  });
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Our own advice marks its commands with backticks. */
export function withCode(text) {
  return text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));
}
