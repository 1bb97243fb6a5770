// A pod's explanation.

import { h, section } from "./dom.js";
import { andMore, counted, number, requests, sum } from "./format.js";
import { scoreBars, scoreLegend } from "./meters.js";
import { link, links } from "./route.js";

export function podPanel(pod) {
  // The policy that placed it may have had other plugins.
  const earlier = [pod.decision, pod.decision?.runnerUp].map((each) => each?.scores ?? {});
  const scorers = [...new Set([...pod.scorers, ...earlier.flatMap(Object.keys)])];
  const facts = `${requests(pod.requests)} · priority ${number(pod.priority)} · ${pod.scheduler}`;
  const notes = pod.notes
    .filter((note) => note !== `it is on ${pod.node} now` && note !== pod.waitsFor)
    .map((note) => h("p.note", { "data-key": note }, note));
  const waits = !(pod.node || pod.finished || pod.terminating);
  const [tone, ...words] = waits ? prospects(pod) : whereItIs(pod);
  const top = [h("p.verdict", { "data-tone": tone }, words), h("p.muted", facts)];
  const placed = pod.decision && section("How it was placed", placement(pod.decision, scorers));
  if (pod.finished || pod.terminating) return [h("section", top), placed];
  return [
    h("section", top, waits && notes),
    placed,
    !waits && section("If it were made again", h("p", fit(pod)), notes),
    pod.fixes.length > 0 && section("Fixes, each of which was tried", pod.fixes.map(fix)),
    pod.best.length > 0 &&
      section("Scores", scoreBars(pod.best, scorers, pod.chosen), scoreLegend(pod.best, scorers)),
    pod.reasons.length > 0 && section("Nodes that are ruled out", pod.reasons.map(reason)),
    waits && pod.failure && section("Its scheduler last said", h("p", pod.failure)),
  ];
}

export function otherScheduler({ unserved, failure }) {
  const silence = failure ? "" : ", and no scheduler has answered";
  return `No profile serves its scheduler, ${unserved}${silence}.`;
}

/** A tone, and then words. */
function whereItIs({ node, phase, finished, terminating }) {
  const on = node && [" on ", link("node", node)];
  if (finished) return [phase === "Failed" ? "error" : "info", phase, on, "."];
  if (terminating) return ["warning", "Terminating", on, "."];
  if (phase === "Running") return ["good", phase, on, "."];
  return phase === "Unknown" ? ["warning", "Last seen", on, "."] : ["info", "Starting", on, "."];
}

function prospects(pod) {
  const gated = pod.gates.length > 0 && `Scheduling gates hold it: ${pod.gates.join(", ")}.`;
  const obstacle = gated || (pod.unserved && otherScheduler(pod));
  if (pod.waitsFor) return ["info", obstacle && `${obstacle} `, `Waiting: ${pod.waitsFor}.`];
  const tone = !pod.chosen ? "error" : obstacle ? "warning" : "good";
  return [tone, obstacle && `${obstacle} `, fit(pod)];
}

function placement(decision, scorers) {
  const { node, policy, runnerUp, tookBest } = decision;
  const ranked = [decision, runnerUp]
    .filter((each) => each && Object.keys(each.scores).length > 0)
    .map((each) => ({ ...each, total: sum(Object.values(each.scores)) }));
  const passedOver = tookBest === false && " kube-scheduler passed over Pilotage's best.";
  return [
    h("p", "It went to ", link("node", node), ` under policy ${policy}.`, passedOver),
    ranked.length > 0 && [scoreBars(ranked, scorers, node), scoreLegend(ranked, scorers)],
  ];
}

function fit({ chosen, error, fitting, nodes }) {
  if (error) return `It cannot be judged: ${error}`;
  if (!chosen) return `It fits on none of ${counted(nodes, "node")}.`;
  const text = `It fits on ${number(fitting)} of ${counted(nodes, "node")}, and would go to `;
  return [text, link("node", chosen), "."];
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
    { "data-key": `${plugin} ${text}` },
    h("p.line", h("strong", `${counted(count, "node")}: ${text}`), h("span.muted", plugin)),
    h("ul", lines, count > examples.length && h("li.muted", andMore(examples.length, count))),
  );
}
