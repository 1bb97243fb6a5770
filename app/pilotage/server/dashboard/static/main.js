// The frame of the page: its tabs, and keeping the view that is open up to date.

import { Feed } from "./api.js";
import * as decisions from "./decisions.js";
import { empty, fill, h } from "./dom.js";
import * as findings from "./findings.js";
import { number } from "./format.js";
import * as gangs from "./gangs.js";
import * as nodes from "./nodes.js";
import { drawPanel, panelIsOpen, panelPoller, showPanel } from "./panel.js";
import * as pending from "./pending.js";
import { Poller } from "./poller.js";
import * as queues from "./queues.js";
import { address, arrive, route } from "./route.js";
import { contact, showStatus } from "./status.js";
import { startTheme } from "./theme.js";

// A view has a `title`, the `feed` that it draws, `render`, and perhaps `controls` and a `count`.
const views = new Map(Object.entries({ nodes, pending, decisions, gangs, findings, queues }));
const feeds = Object.fromEntries(
  [...views.values()].map(({ feed }) => [feed, new Feed(`feeds/${feed}`)]),
);
const $ = (selector) => document.querySelector(selector);
const current = () => views.get(route().view) ?? nodes;
const poller = new Poller(() => [feeds[current().feed], feeds.report, contact], draw);
// A tab leads back to its view as it was left.
const addresses = new Map([...views.keys()].map((name) => [name, `#${name}`]));

let drawn, shownView;

function draw() {
  const [view, report] = [current(), feeds.report.data];
  const feed = feeds[view.feed];
  showStatus(feed, poller.error, Poller.paused);
  const state = [address(), Boolean(feed.data), feed.tag, feeds.report.tag].join();
  if (state === drawn) return;
  if (views.has(route().view)) addresses.set(route().view, address());
  drawTabs(view, report);
  if (view !== shownView) {
    $("#controls").replaceChildren(...(view.controls?.(draw) ?? []));
    $("#view").replaceChildren();
    document.title = `${view.title} · Pilotage`;
  }
  [drawn, shownView] = [state, view];
  fill($("#view"), feed.data ? view.render(feed.data, report) : empty("Reading the cluster…"));
}

function drawTabs(active, report) {
  const tabs = [...views].map(([name, view], i) => {
    const [count, tone] = (report && view.count?.(report)) ?? [];
    return h(
      "a",
      {
        href: addresses.get(name),
        title: `Key ${i + 1}`,
        "data-key": name,
        "aria-current": view === active && "page",
      },
      view.title,
      count !== undefined && [" ", h("span.count", { "data-tone": tone }, number(count))],
    );
  });
  fill($("nav"), h("div", tabs));
  if (!report) return;
  fill($("#mode"), `${report.mode} mode${report.live ? "" : ", in memory"}`);
  fill($("#policy"), `policy ${report.policy}`);
}

function navigate() {
  const changed = current() !== shownView;
  arrive();
  draw();
  showPanel(route());
  if (changed) poller.poll();
}

function resume() {
  for (const each of [poller, panelPoller]) {
    if (Poller.paused) each.stop();
    else if (!document.hidden) each.poll();
  }
}

$("#pause").addEventListener("click", ({ target }) => {
  Poller.paused = !Poller.paused;
  target.textContent = Poller.paused ? "Resume" : "Pause";
  resume();
  draw();
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || panelIsOpen()) return;
  if (event.target.matches("input, select")) return;
  const target = [...addresses.values()][event.key - 1];
  if (target) location.hash = target;
  else if (event.key === "/" && $("#filter")) {
    event.preventDefault();
    $("#filter").focus();
  }
});
document.addEventListener("visibilitychange", resume);
window.addEventListener("hashchange", navigate);
// Ages grow between polls too.
setInterval(() => (draw(), drawPanel()), 1000);
startTheme($("#theme"));
navigate();
