// The side panel, which shows one pod or node as it was when the panel opened.

import { details, Refusal } from "./api.js";
import { empty, fill, h } from "./dom.js";
import { nodePanel } from "./node-panel.js";
import { podPanel } from "./pod-panel.js";
import { route } from "./route.js";

const dialog = document.querySelector("dialog");
const [subject, body, close] = ["subject", "details", "close"].map((id) =>
  document.getElementById(id),
);

let latest;

export const panelIsOpen = () => dialog.open;

export async function showPanel({ kind, name }, report) {
  const mine = (latest = Symbol());
  if (!kind) return dialog.close();
  fill(subject, h("span.muted", kind === "pod" ? "Pod " : "Node "), h("span.name", name));
  fill(body, empty("Looking…"));
  if (!dialog.open) dialog.showModal();
  close.focus();
  const content = await details(kind, name).then(
    (found) => [(kind === "pod" ? podPanel : nodePanel)(found, report.data?.scorers), marks(found)],
    (error) =>
      empty(error instanceof Refusal ? error.message : "The connection to Pilotage is lost"),
  );
  if (mine === latest) fill(body, content);
}

function marks({ labels, annotations }) {
  return Object.entries({ Labels: labels, Annotations: annotations }).map(([heading, pairs]) => {
    const items = Object.entries(pairs).map(([key, value]) => [h("dt", key), h("dd", value)]);
    return items.length > 0 && h("section", h("h3", heading), h("dl.name", items));
  });
}

close.addEventListener("click", () => dialog.close());
// A click on the backdrop arrives as one on the dialog itself.
dialog.addEventListener("click", (event) => {
  if (event.target === dialog && event.offsetX < 0) dialog.close();
});
dialog.addEventListener("close", () => {
  if (!dialog.open && route().kind) history.pushState(null, "", `#${route().view}`);
});
