// Polling some feeds for as long as the page is visible and not paused.

const POLL_MS = 2000;
const FIRST_POLL_MS = 200;

export class Poller {
  static paused = false;
  /** Why the last round failed, if it did. */
  error = null;
  #timer;
  #round;

  /** `needed` gives the feeds of the moment. `changed` is called as each of them answers. */
  constructor(needed, changed) {
    [this.needed, this.changed] = [needed, changed];
  }

  stop() {
    clearTimeout(this.#timer);
    this.#round = null;
  }

  async poll() {
    this.stop();
    const [mine, feeds] = [(this.#round = Symbol()), [...new Set(this.needed())]];
    if (!feeds.length) return;
    // Drawing is a task of its own, so that a fault in it is not taken for a lost connection.
    const polls = feeds.map((each) => each.poll().then(() => queueMicrotask(this.changed)));
    const results = await Promise.allSettled(polls);
    if (mine !== this.#round) return;
    this.error = results.find((each) => each.reason)?.reason ?? null;
    const waiting = !this.error && feeds.some((feed) => !feed.data);
    if (!document.hidden && (!Poller.paused || waiting)) {
      this.#timer = setTimeout(() => this.poll(), waiting ? FIRST_POLL_MS : POLL_MS);
    }
    this.changed();
  }
}
