// A pod's explanation.

import { h } from "./dom.js";
import { andMore, counted, number, requests, sum } from "./format.js";
import { scoreBars, scoreLegend } from "./meters.js";
import { link, links } from "./route.js";

export function podPanel(pod, scorers) {
  const section = (heading, ...content) => h("section", h("h3", heading), content);
  return [
    pod.decision && section("How it was placed", placement(pod.decision, scorers)),
    h(
      "section",
      verdict(pod),
      h(
        "p.muted",
        `${requests(pod.requests)} · priority ${number(pod.priority)} · ${pod.scheduler}`,
      ),
      pod.notes.map((note) => h("p.note", note)),
    ),
    pod.fixes.length > 0 && section("Fixes, each of which was tried", pod.fixes.map(fix)),
    pod.best.length > 0 &&
      section("Scores", scoreBars(pod.best, scorers, pod.chosen), scoreLegend(pod.best, scorers)),
    pod.reasons.length > 0 && section("Nodes that are ruled out", pod.reasons.map(reason)),
    pod.failure && section("Its scheduler last said", h("p", pod.failure)),
  ];
}

function placement(decision, scorers) {
  const { node, policy, runnerUp, tookBest } = decision;
  const ranked = [decision, runnerUp]
    .filter((each) => each && Object.keys(each.scores).length > 0)
    .map((each) => ({ ...each, total: sum(Object.values(each.scores)) }));
  const passedOver = tookBest === false && " kube-scheduler passed over Pilotage's best.";
  return [
    h("p", "It went to ", link("node", node), ` under policy ${policy}.`, passedOver),
    ranked.length > 0 && scoreBars(ranked, scorers, node),
  ];
}

function verdict({ chosen, error, fitting, nodes }) {
  if (!chosen) {
    const text = error
      ? `It cannot be judged: ${error}`
      : `It fits on none of ${counted(nodes, "node")}.`;
    return h("p.verdict", { "data-tone": "error" }, text);
  }
  const text = `It fits on ${number(fitting)} of ${counted(nodes, "node")}, and would go to `;
  return h("p.verdict", { "data-tone": "good" }, text, link("node", chosen), ".");
}

function fix({ text, count, nodes }) {
  return h(
    "p.fix",
    text,
    h("span.muted", " opens ", links("node", nodes), andMore(nodes.length, count)),
  );
}

function reason({ plugin, text, count, examples }) {
  const lines = [...Map.groupBy(examples, (each) => each.detail)].map(([detail, alike]) =>
    h(
      "li",
      links(
        "node",
        alike.map((each) => each.node),
      ),
      detail && `: ${detail}`,
    ),
  );
  return h(
    "div.reason",
    h("p.line", h("strong", `${counted(count, "node")}: ${text}`), h("span.muted", plugin)),
    h("ul", lines, count > examples.length && h("li.muted", andMore(examples.length, count))),
  );
}
