// The small charts: a meter, a GPU with its shares, and scores as stacked bars.

import { h } from "./dom.js";
import { counted, number, percent, sum } from "./format.js";
import { link } from "./route.js";

export const HEAT_STEPS = [0, 0.25, 0.5, 0.75, 0.9];
const SERIES_COLOURS = 10;

export const heat = (share) => HEAT_STEPS.findLastIndex((step) => share >= step);

/** A bar, and perhaps a mark across it. */
export function meter(share, mark) {
  return h(
    "span.meter",
    { "data-heat": heat(share), "--share": Math.min(share, 1) },
    mark != null && h("span.mark", { "--share": Math.min(mark, 1) }),
  );
}

/** `shares` is null for an unhealthy device. */
export function gpu(shares) {
  const label = shares ? `GPU, ${percent(sum(shares))} taken` : "GPU, unhealthy";
  return h(
    shares ? "span.gpu" : "span.gpu.unhealthy",
    { role: "img", "aria-label": label, title: label },
    shares?.map((share) => h("span", { "--share": share })),
  );
}

/** A plugin has one colour on every bar: that of its place among the policy's `scorers`. */
function series(plugin, scorers) {
  return { "data-series": scorers.indexOf(plugin) % SERIES_COLOURS };
}

export function scoreLegend(ranked, scorers) {
  const scored = ranked.flatMap((each) => Object.entries(each.scores));
  const plugins = [...new Set(scored.filter(([, score]) => score > 0).map(([plugin]) => plugin))];
  const item = (plugin) => h("li", h("span.swatch", series(plugin, scorers)), plugin);
  return h("ul.legend", { "aria-label": "Score plugins" }, plugins.map(item));
}

/** `points` are what /prioritize replied for each of them. */
export function scoreBars(ranked, scorers, chosen, points = []) {
  const most = Math.max(...ranked.map((each) => each.total), 1);
  const row = ({ node, total, scores }, rank) => {
    const parts = Object.entries(scores).filter(([, score]) => score > 0);
    const words = parts.map(([plugin, score]) => `${plugin} ${number(score)}`);
    const segments = parts.map(([plugin, score], i) =>
      h(
        "span",
        { ...series(plugin, scorers), "--share": score / most, title: words[i] },
        score / most > 0.07 && number(score),
      ),
    );
    return h(
      node === chosen ? "li.chosen" : "li",
      { "data-key": node },
      link("node", node),
      h("span.stack", { role: "img", "aria-label": words.join(", ") || "no score" }, segments),
      h("span.number", number(total)),
      rank < points.length && h("span.number.points", counted(points[rank], "point")),
    );
  };
  return h("ol.scores", ranked.map(row));
}
