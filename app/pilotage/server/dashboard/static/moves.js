// Plans of moves: the one that is being carried out, and those that the report proposes.

import { badge, h } from "./dom.js";
import { counted } from "./format.js";
import { link } from "./route.js";

const MOVES_SHOWN = 4;
const PLANS_SHOWN = 3;
const TONES = { planned: "info", moving: "warning", done: "good" };

/** Each has the `unit` that it makes room for, and `moves` with their `pod`, `from` and `to`. */
export function plansOf(underWay, report) {
  const plans = new Map();
  for (const [unit, moves] of Map.groupBy(underWay, (move) => move.unit)) {
    plans.set(unit, { unit, moves, proposed: false });
  }
  for (const { gang, pods, moves } of [...(report?.gangs ?? []), ...(report?.pending ?? [])]) {
    const unit = gang ?? pods[0];
    const known = [unit, ...(pods ?? [])].some((each) => plans.has(each));
    if (moves?.length && !known) plans.set(unit, { unit, moves, proposed: true });
  }
  return [...plans.values()].slice(0, PLANS_SHOWN);
}

/** By node, what these plans would do to it. */
export function traffic(plans) {
  const words = new Map();
  for (const { moves, proposed } of plans) {
    const left = moves.filter((move) => move.state !== "done");
    for (const [end, way] of Object.entries({ from: "out", to: "in" })) {
      for (const [node, some] of Map.groupBy(left, (move) => move[end])) {
        const text = `${counted(some.length, "pod")} ${proposed ? "could" : "will"} move ${way}`;
        words.set(node, [...new Set(words.get(node)).add(text)]);
      }
    }
  }
  return words;
}

export function planCards(plans) {
  const card = ({ unit, moves, proposed }) =>
    h(
      "section.card.plan",
      { "data-key": unit },
      h(
        "h2",
        proposed ? badge("Proposed") : badge("Under way", "info"),
        ` ${counted(moves.length, "move")}`,
        unit && [proposed ? " would let " : " will let ", h("span.name", unit), " start"],
      ),
      moveList(moves),
    );
  return plans.length > 0 && h("div.plans", plans.map(card));
}

/** The moves that the report offers for a pending group or a gang. */
export function proposal(moves) {
  if (!moves?.length) return null;
  return [h("p.fix", `move ${counted(moves.length, "pod")}`), moveList(moves)];
}

function moveList(moves) {
  const line = ({ pod, from, to, state }) =>
    h(
      "li",
      { "data-key": pod },
      [link("pod", pod), " ", h("span", link("node", from), " → ", link("node", to))],
      state && [" ", badge(state, TONES[state])],
    );
  const [first, rest] = [moves.slice(0, MOVES_SHOWN), moves.slice(MOVES_SHOWN)];
  return [
    h("ol.moves", first.map(line)),
    rest.length > 0 &&
      h("details", h("summary", `and ${rest.length} more`), h("ol.moves", rest.map(line))),
  ];
}
