// How far to trust the page: its state of connection, and the age of what it shows.

import { Feed, inWords, Refusal } from "./api.js";
import { fill } from "./dom.js";
import { duration } from "./format.js";

const DELAYED_SECONDS = 30;
const [status, problem] = ["status", "problem"].map((id) => document.getElementById(id));

/** Whether Pilotage hears from the API server. */
export const contact = new Feed("contact");

/** A document is no newer than the cache that it was built from. */
function ageOf(feed) {
  return Math.max(feed.age, contact.data?.trouble ? contact.data.staleness + contact.age : 0);
}

export const ageInWords = (feed) => (feed.data ? `${duration(ageOf(feed))} old` : "");

/** Why the feed may be behind, or nothing. `error` is that of its last poll. */
export function warning(feed, error) {
  const lost = error && !(error instanceof Refusal);
  const why = (!lost && contact.data?.trouble) || (error && inWords(error));
  if (!why) return "";
  return `${why.replace(/\.$/, "")}.${feed.data ? " What you see may be out of date." : ""}`;
}

export function showStatus(feed, error, paused) {
  const [text, tone] = state(feed, error, paused);
  fill(status, text);
  status.dataset.tone = tone;
  fill(document.getElementById("age"), ageInWords(feed));
  fill(problem, warning(feed, error));
  problem.hidden = !problem.textContent;
}

function state(feed, error, paused) {
  if (paused) return ["Paused", "warning"];
  if (error && !(error instanceof Refusal)) return ["Disconnected", "error"];
  if (contact.data?.trouble) return ["Stale", "error"];
  if (error) return ["Not ready", "warning"];
  if (!feed.data) return ["Connecting", ""];
  return feed.age > DELAYED_SECONDS ? ["Delayed", "warning"] : ["Live", "good"];
}
