// Asking the server. Paths are relative, so the page also works behind a proxy's prefix.

const TIMEOUT_MS = 15_000;

/** The server answered, and said why it has nothing to give. */
export class Refusal extends Error {}

async function ask(path, headers) {
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const response = await fetch(`dashboard/${path}`, { headers, signal, cache: "no-store" });
  if (response.status < 400) return response;
  const body = await response.json().catch(() => ({}));
  throw new Refusal(body.Error ?? `the server answered ${response.status}`);
}

export async function details(kind, name) {
  return (await ask(`${kind}?${new URLSearchParams({ name })}`)).json();
}

/** `data` is missing until the server has built it, and `age` is in seconds. */
export class Feed {
  data;
  tag = "";
  #born = performance.now();

  constructor(name) {
    this.name = name;
  }

  async poll() {
    const response = await ask(`feeds/${this.name}`, { "If-None-Match": this.tag });
    if (response.status === 200) {
      this.data = await response.json();
      this.tag = response.headers.get("ETag");
    }
    if (response.status !== 202) {
      this.#born = performance.now() - 1000 * response.headers.get("Pilotage-Age");
    }
  }

  get age() {
    return this.data ? (performance.now() - this.#born) / 1000 : 0;
  }
}
