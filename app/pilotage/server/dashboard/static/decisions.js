// The latest decisions, with each plugin's part of the scores.

import { badge, empty, h, table } from "./dom.js";
import { andMore, counted, number, percent, sum } from "./format.js";
import { scoreBars, scoreLegend } from "./meters.js";
import { link, links } from "./route.js";

export const title = "Decisions";
export const feed = "decisions";

const TONES = new Map([
  ...["decided", "bound", "agreed"].map((outcome) => [outcome, "good"]),
  ...["advised", "scored"].map((outcome) => [outcome, "info"]),
  ...["preempted", "differed"].map((outcome) => [outcome, "warning"]),
  ...["rejected", "refused", "error"].map((outcome) => [outcome, "error"]),
]);
const VICTIMS_SHOWN = 5;
const PENDING_SHOWN = 5;
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export function render(data, report) {
  const { decisions, totals, policy, scorers } = data;
  const rules = h("li.card", h("span.muted", "policy "), h("strong.name", policy));
  const top = [h("ul.totals", rules, agreement(totals), totals.map(total)), audit(data, report)];
  if (!decisions.length) {
    const hint = "They appear as kube-scheduler, or curl, calls this server.";
    return [top, empty("No decisions yet", hint)];
  }
  return [
    top,
    scoreLegend(
      decisions.flatMap((each) => each.best),
      scorers,
    ),
    h(
      "ol.card.rows",
      decisions.map((each) => row(each, scorers)),
    ),
    h("p.footnote", `The latest ${number(decisions.length)}, newest first. Scores are weighted.`),
  ];
}

function total([verb, outcome, count]) {
  return h("li.card", h("strong", number(count)), " ", h("span.muted", `${verb}: ${outcome}`));
}

function audit({ audited, objected }, report) {
  const counts = Object.entries(audited).map(([plugin, { refused, differed }]) =>
    h("p", h("strong", plugin), ` ${record(refused, differed)}.`),
  );
  const lines = objected.flatMap(({ time, pod, node, actual, objections }) =>
    objections.map((each) => {
      const where = [link("pod", pod), " on ", link("node", actual || node)];
      return [where, clock.format(time * 1000), each.plugin, objection(each)];
    }),
  );
  const latest = lines.length > 0 && table(["Pod", "Time", "Plugin", "Would have"], lines);
  const ahead = (report?.pending ?? []).flatMap(({ pods, node, notes }) =>
    notes
      .filter((note) => Object.keys(audited).some((name) => note.startsWith(`${name} is audited`)))
      .map((note) =>
        h("p", link("pod", pods[0]), " would go to ", link("node", node), `. ${note}`),
      ),
  );
  const content = [h("h2", "Audited plugins"), counts, latest, ahead.slice(0, PENDING_SHOWN)];
  return counts.length > 0 && h("section.card.audit", content);
}

function record(refused, differed) {
  const parts = [
    refused && `would have refused the node of ${counted(refused, "pod")}`,
    differed && `would have sent ${counted(differed, "pod")} elsewhere by its score`,
  ];
  return parts.filter(Boolean).join(", and ") || "has objected to no bind so far";
}

function objection({ outcome, text, instead }) {
  const to = instead && link("node", instead);
  if (outcome === "differed") return ["preferred ", to, `: ${text}`];
  const rest = to ? [" and chosen ", to] : instead === "" && " and all others on offer";
  return ["refused the node", rest, `: ${text}`];
}

function agreement(totals) {
  const compared = totals.filter(([verb]) => verb === "shadow");
  const agreed = compared.find(([, outcome]) => outcome === "agreed")?.[2] ?? 0;
  const share = percent(agreed / sum(compared.map(([, , count]) => count)));
  return compared.length > 0 && h("li.card", h("strong", share), " agreement with kube-scheduler");
}

function row(decision, scorers) {
  const { time, verb, pod, outcome, best, reasons, seconds } = decision;
  const points = decision.points.flatMap((nodes, worth) => Array(nodes).fill(worth)).reverse();
  return h(
    "li.decision",
    { "data-key": `${time} ${verb} ${pod}` },
    h("div", badge(outcome, TONES.get(outcome)), h("p.muted", clock.format(time * 1000))),
    h(
      "div",
      h("p", link("pod", pod)),
      h("p", summary(decision)),
      h("p.muted", verb, seconds > 0 && ` · ${number(seconds * 1000)} ms`),
    ),
    h(
      "div",
      best.length > 0 && scoreBars(best, scorers, decision.node || best[0].node, points),
      best.length > 0 && others(decision, points),
      [decision.error, decision.why].filter(Boolean).map((text) => h("p.cause", text)),
      decision.objections.map((each) =>
        h("p.note", `${each.plugin} would have `, objection(each)),
      ),
      !best.length &&
        Object.entries(reasons).map(([text, count]) => h("p.muted", `${number(count)} × ${text}`)),
    ),
  );
}

/** The nodes that have no bar. */
function others({ best, feasible }, points) {
  const count = (points.length || feasible) - best.length;
  const range = [...new Set([points.at(-1), points[best.length]])];
  const last = counted(range.pop(), "point");
  const got = points.length > 0 && `, with ${[...range, last].join(" to ")}`;
  return count > 0 && h("p.muted", `and ${counted(count, "more node")}`, got);
}

function summary({ verb, node, actual, offered, feasible, victims }) {
  const to = (name) => link("node", name);
  if (actual === node && node) return ["both chose ", to(node)];
  if (actual) {
    const ours = node ? ["Pilotage would choose ", to(node)] : "Pilotage would choose no node";
    return [ours, "; kube-scheduler took ", to(actual)];
  }
  if (victims.length) {
    const shown = victims.slice(0, VICTIMS_SHOWN);
    const names = [links("pod", shown), andMore(shown.length, victims.length)];
    return ["evicts ", names, " from ", to(node)];
  }
  if (node) return ["to ", to(node)];
  return `${verb === "filter" ? `fits on ${number(feasible)} of` : "among"} ${counted(offered, "node")}`;
}
