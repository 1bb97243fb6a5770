// The map's filter: a label selector as `kubectl -l` takes it, in which a bare word may also be
// a part of a node's name, zone or pool.

const KEY = String.raw`([^\s=!<>(),]+)`;
const VALUE = String.raw`([^\s=!<>(),]*)`;
const LIST = String.raw`\(([^()]*)\)`;
const among = (value, list) => list.split(",").some((each) => each.trim() === value);
const whole = (value) => (/^-?\d+$/.test(value) ? Number(value) : NaN);

// Each form of a requirement, and whether a label's value, which may be missing, meets it.
const FORMS = [
  [String.raw`${KEY}\s*==?\s*${VALUE}`, (value, wanted) => value === wanted],
  [String.raw`${KEY}\s*!=\s*${VALUE}`, (value, wanted) => value !== wanted],
  [String.raw`${KEY}\s+in\s*${LIST}`, among],
  [String.raw`${KEY}\s+notin\s*${LIST}`, (value, list) => !among(value, list)],
  [String.raw`${KEY}\s*>\s*(-?\d+)`, (value, bound) => whole(value) > bound],
  [String.raw`${KEY}\s*<\s*(-?\d+)`, (value, bound) => whole(value) < bound],
  [String.raw`!\s*${KEY}`, (value) => value === undefined],
].map(([pattern, meets]) => [new RegExp(`^${pattern}$`), meets]);

/** A test of a node. Throws a SyntaxError that names the part which cannot be read. */
export function selector(text) {
  const bare = text.trim().replace(/^(?:-l\s+)?(["']?)(.*)\1$/, "$2");
  const parts = bare.split(/,(?![^()]*\))/).map((part) => part.trim());
  const tests = parts.filter(Boolean).map(requirement);
  return (node) => tests.every((test) => test(node));
}

function requirement(text) {
  for (const [pattern, meets] of FORMS) {
    const [, key, operand] = text.match(pattern) ?? [];
    if (key) return ({ labels }) => meets(labels.get(key), operand);
  }
  if (/[\s=!<>()]/.test(text)) throw new SyntaxError(`“${text}” is not a label selector`);
  const word = text.toLowerCase();
  return ({ name, zone, pool, labels }) =>
    labels.has(text) || [name, zone, pool].some((each) => each.toLowerCase().includes(word));
}
