// Bringing the page up to date in place, so that the selection, the focus and the scroll stay.

/** Make `parent` hold what `fresh` does. An element stands for one of the same tag and `data-key`. */
export function patch(parent, fresh) {
  const old = Map.groupBy([...parent.childNodes].reverse(), identity);
  const kept = fresh.map((node) => {
    const match = old.get(identity(node))?.pop();
    return match && !match.isEqualNode(node) ? update(match, node) : (match ?? node);
  });
  for (const node of [...old.values()].flat()) node.remove();
  arrange(parent, kept);
}

const identity = (node) => `${node.nodeName} ${node.dataset?.key ?? node.className}`;

function update(node, fresh) {
  if (node instanceof Text) return Object.assign(node, { data: fresh.data });
  for (const name of new Set([...node.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // Whether a <details> is open is up to the reader.
    if (value === node.getAttribute(name) || name === "open") continue;
    if (value === null) node.removeAttribute(name);
    else if (name === "style") node.style.cssText = value;
    else node.setAttribute(name, value);
  }
  patch(node, [...fresh.childNodes]);
  return node;
}

/** A node that is moved loses the selection and the focus, so the others move around it. */
function arrange(parent, nodes) {
  if (nodes.every((node, i) => node === parent.childNodes[i])) return;
  const holding = (inner) => nodes.find((node) => node.contains(inner));
  const selection = getSelection();
  const fixed =
    holding(selection.isCollapsed ? null : selection.anchorNode) ??
    holding(document.activeElement) ??
    nodes.find((node) => node.parentNode === parent) ??
    parent.appendChild(nodes[0]);
  const at = nodes.indexOf(fixed);
  for (let i = at - 1; i >= 0; i--) {
    if (nodes[i].nextSibling !== nodes[i + 1]) nodes[i + 1].before(nodes[i]);
  }
  for (let i = at + 1; i < nodes.length; i++) {
    if (nodes[i].previousSibling !== nodes[i - 1]) nodes[i - 1].after(nodes[i]);
  }
}
