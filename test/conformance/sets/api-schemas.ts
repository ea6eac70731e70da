// Every route in Kuma's schemas is served, for each kind that we support, and its answers fit the schema.
import assert from "node:assert/strict";
import { basename, dirname, join } from "node:path";
import { createApi } from "../../../pkg/api/index.ts";
import { createControlPlane } from "../../../pkg/control-plane/index.ts";
import { judged, type Suite } from "../case.ts";
import { assertAlike } from "../kuma/compare.ts";
import { documentsIn, filesUnder, parsed, registry, yamlIn } from "../kuma/files.ts";
import { misfits, resolved, withDefaults } from "../kuma/openapi.ts";

/** The computed fields that we leave out, with the reason. */
const LEFT_OUT = {
  "MeshAccessLog status": "a backendRef that leads nowhere is a diagnostic",
  "MeshMetric status": "a backendRef that leads nowhere is a diagnostic",
  "MeshTrace status": "a backendRef that leads nowhere is a diagnostic",
  "MeshOpenTelemetryBackend status": "nothing here depends on whether a policy refers to it",
  "MeshIdentity status": "a CA that cannot be used is a diagnostic",
  "MeshTrust status": "it names the MeshIdentity that made the MeshTrust, and ours make none",
};

/** Kuma's documentation has no valid example of these. */
const OWN_EXAMPLES = [
  { type: "Secret", name: "word", data: btoa("sesame") },
  { type: "HostnameGenerator", name: "short", spec: { selector: { meshService: {} }, template: "{{ .Name }}.test" } },
  {
    type: "MeshOpenTelemetryBackend",
    name: "collector",
    spec: { endpoint: { address: "otel.test", port: 4317 }, protocol: "grpc" },
  },
  { type: "Workload", name: "web", spec: {} },
  {
    type: "MeshTrust",
    name: "partner",
    spec: { trustDomain: "partner", caBundles: [{ type: "Pem", pem: { value: "-----BEGIN CERTIFICATE-----" } }] },
  },
];

const PROXY = { type: "Dataplane", name: "zz-proxy", networking: { address: "127.0.0.1" } };

/** In Universal form, and in the mesh `default`. */
function examplesIn(dir: string) {
  const documents = filesUnder(dir).flatMap((file) => (file.endsWith(".yaml") ? documentsIn(join(dir, file)) : []));
  return [...documents, ...OWN_EXAMPLES].flatMap((document) => {
    const type = document.type ?? document.kind;
    const { mesh: _, labels: __, ...rest } = document;
    const content = !document.metadata
      ? rest
      : registry.kinds.get(type)?.flat
        ? document.spec
        : { spec: document.spec };
    const example = { ...content, type, name: "subject" };
    const { resource, findings } = parsed(example);
    return resource && findings.length === 0 ? example : [];
  });
}

/** An absent `appProtocol` is inferred here, so to show Kuma's default would be wrong. The other two are computed. */
const NOT_COMPARED = new Set(["appProtocol", "state", "identities"]);

/** Only 2.14 has an empty string as a default, which Go takes for no value. */
const comparableSpec = (spec) =>
  JSON.parse(JSON.stringify(spec, (key, value) => (NOT_COMPARED.has(key) || value === "" ? undefined : value)));

async function walk(file: string, type: string, example): Promise<void> {
  const { paths, components } = yamlIn(file);
  const [one, list] = [true, false].map((isItem) =>
    Object.keys(paths).find((path) => path.endsWith("{name}") === isItem),
  );
  const item = components.schemas[`${type}Item`];
  const plane = await createControlPlane();
  const api = createApi(plane, { authorize: () => "write" });
  const untried = new Set(
    Object.entries(paths).flatMap(([path, methods]) => Object.keys(methods).map((each) => `${each} ${path}`)),
  );
  async function call(method: string, path: string, status: number, { body, query = "" }: any = {}) {
    untried.delete(`${method} ${path}`);
    const url = `http://localhost${path.replace("{mesh}", "default").replace("{name}", "subject")}${query}`;
    const response = await api.fetch(new Request(url, { method: method.toUpperCase(), body: JSON.stringify(body) }));
    const answer = await response.json();
    assert.equal(response.status, status, `${method} ${url}: ${JSON.stringify(answer)}`);
    const declared = resolved(
      paths[path][method].responses[status] ?? { $ref: `../common/error_schema.yaml#/components/responses/BadRequest` },
      file,
    );
    const [{ schema }] = Object.values<any>(declared.node.content);
    const faults = misfits(answer, schema, declared.file);
    assert.ok(faults.length === 0, `${method} ${url}: ${faults.join("; ")}`);
    return answer;
  }
  try {
    await plane.apply([PROXY]);
    for (const method of ["get", "delete"]) await call(method, one, 404);
    await call("put", one, 400, { body: { ...example, name: "another" } });
    await call("put", one, 201, { body: { ...example, labels: { team: "a" } } });
    const shown = await call("get", one, 200);
    if (item.properties.spec) {
      const expected = withDefaults(example.spec, item.properties.spec);
      // Keys are hidden, which changes the spec.
      if (!JSON.stringify(shown).match(/redacted|W3JlZGFjdGVkXQ/))
        assertAlike(comparableSpec(shown.spec), comparableSpec(expected), "the spec");
    }
    for (const [field, { readOnly }] of Object.entries<any>(item.properties))
      if (readOnly) assert.equal(field in shown, !(`${type} ${field}` in LEFT_OUT), `whether ${field} is shown`);
    await call("put", one, 200, { body: { ...example, labels: { team: "b" } } });

    const names = async (query: string) => (await call("get", list, 200, { query })).items.map(({ name }) => name);
    const all = await names("");
    assert.ok(all.includes("subject"), "it is not listed");
    const queries = {
      size: async () => assert.deepEqual(await names("?size=1"), all.slice(0, 1)),
      offset: async () => assert.deepEqual(await names("?offset=1"), all.slice(1)),
      filter: async () =>
        assert.deepEqual(
          [await names("?filter[labels.team]=a"), await names("?filter[labels.team]=b")],
          [[], ["subject"]],
        ),
    };
    for (const parameter of paths[list].get.parameters.filter((each) => each.in === "query"))
      await queries[parameter.name]();
    await call("get", list, 400, { query: "?size=1001" });
    await call("delete", one, 200);
    assert.deepEqual([...untried], [], "some routes were not tried");
  } finally {
    await plane.close();
  }
}

async function judge(file: string, type: string, examples) {
  if (!registry.kinds.has(type)) return `${type} is not supported`;
  const item = yamlIn(file).components.schemas[`${type}Item`];
  // Each dialect is tried with the examples that are written in it.
  const fitting = examples.filter(
    (each) => each.type === type && misfits({ mesh: "default", ...each }, item, file).length === 0,
  );
  assert.ok(fitting.length > 0, "no example fits the schema");
  for (const example of fitting) await walk(file, type, example);
  const leftOut = Object.entries(LEFT_OUT).filter(([name]) => name.startsWith(`${type} `));
  return leftOut.length > 0
    ? { note: leftOut.map(([name, why]) => `without ${name}, since ${why}`).join("; ") }
    : undefined;
}

const suite: Suite = async (referenceDir) => {
  const dir = join(referenceDir, "kuma/schemas");
  const examples = examplesIn(join(referenceDir, "manifests"));
  const results = [];
  for (const relative of filesUnder(dir).filter((file) => basename(file) === "rest.yaml")) {
    const file = join(dir, relative);
    const item = Object.keys(yamlIn(file).components?.schemas ?? {}).find((name) => name.endsWith("Item"));
    if (item) results.push(await judged(dirname(relative), () => judge(file, item.slice(0, -4), examples)));
  }
  return results.length === 0 ? {} : { "api-schemas": results };
};

export default suite;
