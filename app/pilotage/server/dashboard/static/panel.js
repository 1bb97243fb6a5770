// The side panel, which shows one pod or node and keeps it up to date.

import { Feed } from "./api.js";
import { empty, fill, h, section } from "./dom.js";
import { nodePanel } from "./node-panel.js";
import { podPanel } from "./pod-panel.js";
import { Poller } from "./poller.js";
import { leavePanels, route } from "./route.js";
import { ageInWords, warning } from "./status.js";

const dialog = document.querySelector("dialog");
const PARTS = ["subject", "details", "close", "panel-age", "panel-problem"];
const [subject, body, close, age, problem] = PARTS.map((id) => document.getElementById(id));

let feed, render, drawn;

export const panelIsOpen = () => dialog.open;
export const panelPoller = new Poller(() => (dialog.open ? [feed] : []), drawPanel);

export function showPanel({ kind, name }) {
  if (!kind) return dialog.close();
  const path = `panels/${kind}?${new URLSearchParams({ name })}`;
  [feed, drawn, panelPoller.error] = [new Feed(path, `${path}&again=1`), null, null];
  render = kind === "pod" ? podPanel : nodePanel;
  fill(subject, h("span.muted", kind === "pod" ? "Pod " : "Node "), h("span.name", name));
  body.replaceChildren(empty("Looking…"));
  if (!dialog.open) dialog.showModal();
  close.focus();
  drawPanel();
  panelPoller.poll();
}

export function drawPanel() {
  if (!dialog.open) return;
  const { data } = feed;
  fill(age, ageInWords(feed));
  fill(problem, warning(feed, panelPoller.error));
  problem.hidden = !problem.textContent;
  if (!data || data === drawn) return;
  drawn = data;
  fill(body, data.missing ? empty(data.missing) : [render(data), marks(data)]);
}

function marks({ labels, annotations }) {
  return Object.entries({ Labels: labels, Annotations: annotations }).map(([heading, pairs]) => {
    const items = Object.entries(pairs).map(([key, value]) => [
      h("dt", { "data-key": key }, key),
      h("dd", { "data-key": key }, value),
    ]);
    return items.length > 0 && section(heading, h("dl.name", items));
  });
}

close.addEventListener("click", () => dialog.close());
// A click on the backdrop arrives as one on the dialog itself.
dialog.addEventListener("click", (event) => {
  if (event.target === dialog && event.offsetX < 0) dialog.close();
});
dialog.addEventListener("close", () => {
  if (!dialog.open && route().kind) leavePanels();
});
