// Numbers and amounts, as `pilotage diagnose` writes them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const NAMES = new Map([
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["pods", "Pods"],
]);

export const number = (value) => (value >= 100 ? whole : tenths).format(value);
export const percent = (share) => (share < Infinity ? `${Math.round(share * 100)}%` : "over");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const resourceName = (resource) => NAMES.get(resource) ?? resource;
export const sum = (values) => values.reduce((total, value) => total + value, 0);
export const byName = new Intl.Collator("en", { numeric: true }).compare;

export function amount(resource, value) {
  if (resource === "cpu")
    return value > 0 && value < 1000 ? `${number(value)}m` : number(value / 1000);
  let unit = "";
  if (/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource)) {
    for (const larger of ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
      if (value >= 1024) [value, unit] = [value / 1024, larger];
    }
  }
  return number(value) + unit;
}

/** As kubectl shows an age. */
export function duration(seconds) {
  const total = Math.max(Math.floor(seconds), 0);
  const [minutes, hours, days] = [60, 3600, 86_400].map((unit) => Math.floor(total / unit));
  if (days) return `${days}d${hours % 24}h`;
  if (hours) return `${hours}h${minutes % 60}m`;
  return minutes ? `${minutes}m${total % 60}s` : `${total}s`;
}

/** CPU and memory, then devices, then the rest. */
export function inOrder(resources) {
  const rank = (name) => (["cpu", "memory"].includes(name) ? 0 : name.includes("/") ? 1 : 2);
  return [...resources].sort((a, b) => rank(a) - rank(b) || byName(a, b));
}

export function requests(asked) {
  const parts = inOrder(Object.keys(asked)).map((name) => `${amount(name, asked[name])} ${name}`);
  return parts.join(" · ") || "no requests";
}

export const andMore = (shown, total) =>
  total > shown ? ` and ${number(total - shown)} more` : "";
