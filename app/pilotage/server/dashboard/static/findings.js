// The report of `pilotage diagnose`.

import { badge, empty, h, table, withCode } from "./dom.js";
import { amount, inOrder, number, requests, resourceName } from "./format.js";
import { link } from "./route.js";

export const title = "Findings";
export const feed = "report";
export const count = ({ findings }) => [findings.length, findings[0]?.severity];

const LABELS = { error: "Error", warning: "Warning", info: "Note" };
const DETAILS_SHOWN = 8;

export function render({ findings, resources }) {
  return [
    findings.length ? h("ol.card.rows", findings.map(row)) : empty("Nothing to report"),
    Object.keys(resources).length > 0 &&
      h("section.card.room", h("h2", "Free room"), room(resources)),
  ];
}

function row({ check, severity, title, details, omitted, advice }) {
  const rest = omitted + details.slice(DETAILS_SHOWN).length;
  return h(
    "li.finding",
    // The start of a title has a count, which changes while the finding stays.
    { "data-key": check + (check === "pending" ? title.replace(/^[^:]*/, "") : "") },
    h("div", badge(LABELS[severity], severity)),
    h(
      "div",
      h("h2", title),
      h(
        "ul",
        details.slice(0, DETAILS_SHOWN).map((text) => h("li", { "data-key": text }, text)),
      ),
      rest > 0 && h("p.muted", `and ${number(rest)} more`),
      h("p.advice", h("strong", "What to do: "), withCode(advice)),
    ),
  );
}

function room(resources) {
  const anyReserved = Object.values(resources).some((each) => each.reserved);
  const cells = (resource) => {
    const { allocatable, requested, used, reserved = 0, free, largestPod, largestUntainted } =
      resources[resource];
    const show = (value) => (value === null ? "" : amount(resource, value));
    const largest = largestPod && [
      `${show(largestPod.amount)} on `,
      link("node", largestPod.node),
      h("span.muted", ` with ${requests(largestPod.beside)}`),
    ];
    const amounts = [allocatable, requested, used, ...(anyReserved ? [reserved] : []), free].map(show);
    return [resourceName(resource), ...amounts, largest ?? "none", show(largestUntainted)];
  };
  return table(
    [
      "Resource",
      "In all>",
      "Requested>",
      "In use>",
      ...(anyReserved ? ["Reserved>"] : []),
      "Free>",
      "Largest pod that fits",
      "Without a toleration>",
    ],
    inOrder(Object.keys(resources)).map(cells),
  );
}
