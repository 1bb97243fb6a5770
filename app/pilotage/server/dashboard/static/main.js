// The frame of the page: its tabs, its polling and its state of connection.

import { Feed, Refusal } from "./api.js";
import * as decisions from "./decisions.js";
import { empty, fill, h } from "./dom.js";
import * as findings from "./findings.js";
import { number } from "./format.js";
import * as gangs from "./gangs.js";
import * as nodes from "./nodes.js";
import { panelIsOpen, showPanel } from "./panel.js";
import * as pending from "./pending.js";
import { route } from "./route.js";
import { startTheme } from "./theme.js";

const POLL_MS = 2000;
const OLD_SECONDS = 10;

// A view has a `title`, the `feed` that it draws, `render`, and perhaps `controls` and a `count`.
const views = new Map(Object.entries({ nodes, pending, decisions, gangs, findings }));
const feeds = Object.fromEntries(["nodes", "report", "decisions"].map((n) => [n, new Feed(n)]));
const $ = (selector) => document.querySelector(selector);
const current = () => views.get(route().view) ?? nodes;

let [paused, timer, round, drawn, shownView] = [false];

function draw(force = false) {
  const [view, report] = [current(), feeds.report.data];
  const { data, tag } = feeds[view.feed];
  drawTabs(view, report);
  if (view !== shownView)
    fill(
      $("#controls"),
      view.controls?.(() => draw(true)),
    );
  // What lies under an open panel stays as it is, so that the focus has somewhere to return to.
  else if (!force && (drawn === tag + feeds.report.tag || (panelIsOpen() && drawn))) return;
  [drawn, shownView] = [data && tag + feeds.report.tag, view];
  document.title = `${view.title} · Pilotage`;
  fill($("#view"), data ? view.render(data, report) : empty("Reading the cluster…"));
}

function drawTabs(active, report) {
  const tabs = [...views].map(([name, view], i) => {
    const [count, tone] = (report && view.count?.(report)) ?? [];
    return h(
      "a",
      {
        href: `#${name}`,
        title: `Key ${i + 1}`,
        "data-key": name,
        "aria-current": view === active && "page",
      },
      view.title,
      count !== undefined && [" ", h("span.count", { "data-tone": tone }, number(count))],
    );
  });
  const fresh = h("div", tabs);
  if (!fresh.isEqualNode($("nav").firstChild)) fill($("nav"), fresh);
  if (!report) return;
  $("#mode").textContent = `${report.mode} mode${report.live ? "" : ", in memory"}`;
  $("#policy").textContent = `policy ${report.policy}`;
}

function say(status, tone, problem = "") {
  for (const [element, text] of [
    [$("#status"), status],
    [$("#problem"), problem],
  ]) {
    if (element.textContent !== text) element.textContent = text;
  }
  $("#status").dataset.tone = tone;
  $("#problem").hidden = !problem;
}

async function poll() {
  clearTimeout(timer);
  const [mine, needed] = [(round = Symbol()), new Set([feeds[current().feed], feeds.report])];
  const error = await Promise.all([...needed].map((feed) => feed.poll())).then(
    () => null,
    (failure) => failure,
  );
  if (mine !== round) return;
  const waiting = !error && [...needed].some((feed) => !feed.data);
  if (!document.hidden && (!paused || waiting)) timer = setTimeout(poll, waiting ? 200 : POLL_MS);
  sayHowItWent(error);
  draw();
}

function sayHowItWent(error) {
  const { data, age } = feeds[current().feed];
  const rest = `${data ? "What you see may be out of date. " : ""}${paused ? "" : "Trying again…"}`;
  if (error instanceof Refusal) say("Not ready", "warning", `${error.message}. ${rest}`);
  else if (error) say("Disconnected", "error", `The connection to Pilotage is lost. ${rest}`);
  else if (paused) say("Paused", "warning");
  else say(age > OLD_SECONDS ? `As of ${Math.round(age / 5) * 5} s ago` : "Live", "good");
}

function navigate() {
  const changed = current() !== shownView;
  draw();
  showPanel(route(), feeds.report);
  if (changed) poll();
}

$("#pause").addEventListener("click", ({ target }) => {
  paused = !paused;
  target.textContent = paused ? "Resume" : "Pause";
  if (!paused) return poll();
  clearTimeout(timer);
  round = null;
  say("Paused", "warning");
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || panelIsOpen()) return;
  if (event.target.matches("input, select")) return;
  const name = [...views.keys()][event.key - 1];
  if (name) location.hash = name;
  else if (event.key === "/" && $("#filter")) {
    event.preventDefault();
    $("#filter").focus();
  }
});
document.addEventListener("visibilitychange", () => document.hidden || paused || poll());
window.addEventListener("hashchange", navigate);
startTheme($("#theme"));
navigate();
