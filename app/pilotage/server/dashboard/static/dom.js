// Building elements. Every string becomes a text node, so nothing from a cluster is ever markup.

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
  return children.flat(Infinity).filter((child) => child !== false && child != null);
}

/** Replace what an element holds. The focus stays on the element of the same `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present(children));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

export function empty(title, ...more) {
  return h("div.empty", h("h2", title), more.length > 0 && h("p", more));
}

export function badge(text, tone) {
  return h("span.badge", { "data-tone": tone }, text);
}

/** A heading that ends in `>` stands over numbers. */
export function table(headings, rows) {
  const cell = (tag, column) => (headings[column].endsWith(">") ? `${tag}.number` : tag);
  const head = headings.map((text, i) =>
    h(cell("th", i), { scope: "col" }, text.replace(/>$/, "")),
  );
  const body = rows.map((row) =>
    h(
      "tr",
      row.map((content, i) => h(cell("td", i), [content])),
    ),
  );
  return h("div.table", h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** Our own advice marks its commands with backticks. */
export function withCode(text) {
  return text.split("`").map((part, i) => (i % 2 ? h("code", part) : part));
}
