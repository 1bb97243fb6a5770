// The page at /docs: the routes and messages of openapi.json.

import { badge, fill, h, table, withCode } from "./dom.js";
import { startTheme } from "./theme.js";

const described = (text) => text && h("p", withCode(text));

function type(schema = {}) {
  const name = schema.$ref?.split("/").at(-1);
  if (name) return h("a.name", { href: `#${name}` }, name);
  if (schema.anyOf) return schema.anyOf.map((each, i) => [i > 0 && " or ", type(each)]);
  if (schema.items) return ["list of ", type(schema.items)];
  const values = schema.additionalProperties;
  return values?.type || values?.$ref ? ["map of ", type(values)] : (schema.type ?? "any");
}

const body = ({ content = {} }) => Object.values(content).map(({ schema }) => type(schema));

function route(path, method, { description, requestBody, responses }) {
  const answers = Object.entries(responses).map(([status, answer]) => [
    status,
    body(answer),
    withCode(answer.description),
  ]);
  return h(
    "section.card",
    h("h3", badge(method.toUpperCase(), method === "get" ? "good" : "info"), " ", h("code", path)),
    described(description),
    requestBody && h("p", "It takes ", body(requestBody), "."),
    table(["Status", "Body", "Meaning"], answers),
  );
}

function message([name, { description, properties = {}, required = [] }]) {
  const fields = Object.entries(properties).map(([key, field]) => [
    [h("code", key), required.includes(key) && h("span.muted", " required")],
    type(field),
    withCode(field.description ?? ""),
  ]);
  return h(
    "section.card",
    { id: name },
    h("h3", h("code", name)),
    described(description),
    table(["Field", "Type", "Meaning"], fields),
  );
}

startTheme(document.getElementById("theme"));
const { paths, components } = await (await fetch("openapi.json")).json();
fill(
  document.getElementById("view"),
  h("h2", "Routes"),
  Object.entries(paths).map(([path, methods]) =>
    Object.entries(methods).map(([method, each]) => route(path, method, each)),
  ),
  h("h2", "Messages"),
  Object.entries(components.schemas).map(message),
);
document.getElementById(location.hash.slice(1))?.scrollIntoView();
