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
const clock = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });

export function render({ decisions, totals, audited, objected }, report) {
  if (!decisions.length) {
    return empty("No decisions yet", "They appear as kube-scheduler, or curl, calls this server.");
  }
  return [
    h("ul.totals", agreement(totals), totals.map(total)),
    audit(audited, objected),
    scoreLegend(
      decisions.flatMap((each) => each.best),
      report?.scorers,
    ),
    h(
      "ol.card.rows",
      decisions.map((each) => row(each, report?.scorers)),
    ),
    h("p.footnote", `The latest ${number(decisions.length)}, newest first. Scores are weighted.`),
  ];
}

function total([verb, outcome, count]) {
  return h("li.card", h("strong", number(count)), " ", h("span.muted", `${verb}: ${outcome}`));
}

function audit(audited, objected) {
  const counts = Object.entries(audited).map(([plugin, { refused, differed }]) =>
    h(
      "p",
      h("strong", plugin),
      ` would have refused the node of ${counted(refused, "pod")},`,
      ` and its score would have sent ${number(differed)} elsewhere.`,
    ),
  );
  const lines = objected.flatMap(({ time, pod, node, actual, objections }) =>
    objections.map((each) => {
      const place = `${time} audit ${pod} ${each.plugin}`;
      const where = [link("pod", pod, place), " on ", link("node", actual || node, place)];
      return [clock.format(time * 1000), where, each.plugin, objection(each, place)];
    }),
  );
  const latest = lines.length > 0 && table(["Time", "Pod", "Plugin", "Would have"], lines);
  return counts.length > 0 && h("section.card.audit", h("h2", "Audited plugins"), counts, latest);
}

function objection({ outcome, text, instead }, place) {
  const to = instead && link("node", instead, `${place} instead`);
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
  const place = `${time} ${verb} ${pod}`;
  return h(
    "li.decision",
    h("div", badge(outcome, TONES.get(outcome)), h("p.muted", clock.format(time * 1000))),
    h(
      "div",
      h("p", link("pod", pod, place)),
      h("p", summary(decision, place)),
      h("p.muted", verb, seconds > 0 && ` · ${number(seconds * 1000)} ms`),
    ),
    h(
      "div",
      best.length > 0 && scoreBars(best, scorers, decision.node || best[0].node, `${place} bar`),
      [decision.error, decision.why].filter(Boolean).map((text) => h("p.cause", text)),
      decision.objections.map((each) =>
        h("p.note", `${each.plugin} would have `, objection(each, `${place} ${each.plugin}`)),
      ),
      !best.length &&
        Object.entries(reasons).map(([text, count]) => h("p.muted", `${number(count)} × ${text}`)),
    ),
  );
}

function summary({ verb, node, actual, offered, feasible, victims }, place) {
  const to = (name, role = "") => link("node", name, place + role);
  if (actual === node && node) return ["both chose ", to(node)];
  if (actual) {
    const ours = node ? ["Pilotage would choose ", to(node)] : "Pilotage would choose no node";
    return [ours, "; kube-scheduler took ", to(actual, " actual")];
  }
  if (victims.length) {
    const shown = victims.slice(0, VICTIMS_SHOWN);
    const names = [links("pod", shown, place), andMore(shown.length, victims.length)];
    return ["evicts ", names, " from ", to(node)];
  }
  if (node) return ["to ", to(node)];
  return `${verb === "filter" ? `fits on ${number(feasible)} of` : "among"} ${counted(offered, "node")}`;
}
