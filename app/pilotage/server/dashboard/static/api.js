// Asking the server. Paths are relative, so the page also works behind a proxy's prefix.

const TIMEOUT_MS = 15_000;
// How far two guesses at the time of one document may differ.
const JITTER_MS = 250;

/** The server answered, and said why it has nothing to give. */
export class Refusal extends Error {}

async function ask(path, headers) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`dashboard/${path}`, { headers, signal, cache: "no-store" });
  if (response.status < 400) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.Error ?? `the server answered ${response.status}`);
}

export const inWords = (error) =>
  error instanceof Refusal ? error.message : "The connection to Pilotage is lost";

/** `data` is missing until the server has built it, and `age` is in seconds. */
export class Feed {
  data;
  tag = "";
  #born = -Infinity;

  /** `again` is the path to ask once there is data. */
  constructor(path, again = path) {
    [this.path, this.again] = [path, again];
  }

  async poll() {
    const response = await ask(this.data ? this.again : this.path, { "If-None-Match": this.tag });
    const born = performance.now() - 1000 * response.headers.get("Pilotage-Age");
    if (response.status === 202 || born < this.#born - JITTER_MS) return;
    if (response.status === 200) {
      this.data = await response.json();
      this.tag = response.headers.get("ETag") ?? "";
    }
    this.#born = born;
  }

  get age() {
    return this.data ? (performance.now() - this.#born) / 1000 : 0;
  }
}
