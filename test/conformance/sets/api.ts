// Kuma's cases for its HTTP API, sent to the real server.
import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { loadAll } from "js-yaml";
import { startedApi } from "../../../pkg/api/server.ts";
import { servedPlane } from "../../../pkg/control-plane/control-plane.ts";
import { Engine } from "../../../pkg/control-plane/engine.ts";
import { keysOf } from "../../../pkg/sources/mesh-store.ts";
import { judged, type Suite } from "../case.ts";
import { assertAlike } from "../kuma/compare.ts";
import { caseNames, described, parsed, registry, yamlIn } from "../kuma/files.ts";
import { withDefaults } from "../kuma/openapi.ts";

const SETS = ["api-policies", "api-routes", "api-layout", "api-selection", "api-crud", "hostnames"];
const TIMES = new Set(["creationTime", "modificationTime"]);

/** As Kuma loads it: without the fields that it does not know, and with its schema's defaults. */
function loaded(written, root: string) {
  const document = structuredClone(written);
  for (const { code, path } of parsed(written).findings)
    if (code === "unknown-field") delete path.slice(0, -1).reduce((value, key) => value[key], document)[path.at(-1)];
  const file = join(root, "schemas/2.14", document.type.toLowerCase(), "rest.yaml");
  const schema = existsSync(file) ? yamlIn(file).components?.schemas?.[`${document.type}Item`] : undefined;
  return document.spec ? { ...document, spec: withDefaults(document.spec, schema?.properties?.spec) } : document;
}

/** Without times, or the wording of errors and warnings. */
function comparable(body, status: number) {
  if (status >= 400) return { status: body.status, fields: body.invalid_parameters?.map(({ field }) => field) };
  const { warnings, policies, ...rest } = JSON.parse(
    JSON.stringify(body, (key, value) => (TIMES.has(key) ? undefined : value)),
  );
  const byKind = Object.fromEntries((policies ?? []).map((policy) => [policy.kind, policy]));
  assert.equal(Object.keys(byKind).length, policies?.length ?? 0, "a kind is listed twice");
  return { ...rest, warnings: warnings?.length, policies: byKind };
}

function requestsOf(stem: string, input: string, root: string) {
  const lines = [...input.matchAll(/^#(\/\S*) (\d+)(?: method=(\w+))?/gm)];
  assert.ok(lines.length > 0, "the case has no request");
  return lines.map(([, path, status, method = "GET"], index) => {
    const own = lines.length > 1 ? `${stem}_${String(index).padStart(2, "0")}` : stem;
    const [body, expected] = ["request", "golden"].map((part) =>
      existsSync(`${own}.${part}.json`) ? readFileSync(`${own}.${part}.json`, "utf8") : undefined,
    );
    return { path, method, status: Number(status), body: body && loaded(JSON.parse(body), root), expected };
  });
}

async function send(documents, requests): Promise<void> {
  const engine = new Engine();
  const stored = documents.map((document) => {
    return [keysOf([document])[0], { document, creationTime: "", modificationTime: "" }];
  });
  await engine.records.open();
  await engine.records.resources.write(() => ({ records: new Map(stored) }));
  const [served, api] = [await servedPlane(engine), await startedApi({ listen: "127.0.0.1:0" })];
  api.serve(served.plane);
  try {
    for (const { path, method, status, body, expected = "{}" } of requests) {
      const response = await fetch(`http://${api.address}${path}`, { method, body: body && JSON.stringify(body) });
      const answer = await response.json();
      assert.equal(response.status, status, `${method} ${path}: ${response.status} ${JSON.stringify(answer)}`);
      const theirs = JSON.parse(expected.replaceAll("{{address}}", api.address));
      // The reference folder's README says to compare zones only for a MeshService.
      if (path.endsWith("/_hostnames") && !path.includes("/meshservices/"))
        for (const item of [answer.items ?? [], theirs.items ?? []].flat()) delete item.zones;
      assertAlike(comparable(answer, status), comparable(theirs, status), `${method} ${path}`);
    }
  } finally {
    await Promise.all([api.close(), served.plane.close()]);
  }
}

/** Returns what the case needs that we lack, if anything. */
async function judge(stem: string, root: string): Promise<string | undefined> {
  // The reference folder's README rules on this one.
  if (basename(stem) === "meshservice_disabled") return "it tests a limit of Kuma's that we lack";
  const input = readFileSync(`${stem}.input.yaml`, "utf8");
  // As for Kuma, the last of a repeated key counts.
  const documents = loadAll(input, { json: true }).flatMap((document) => (document ? loaded(document, root) : []));
  const requests = requestsOf(stem, input, root);
  const findings = [...documents, ...requests.flatMap(({ body }) => body ?? [])].flatMap((document) =>
    parsed(document).findings.map((finding) => ({ ...finding, kind: document.type })),
  );
  try {
    await send(documents, requests);
    return undefined;
  } catch (error) {
    // A field that we ignore excuses a difference only if the answer that is expected has something under its name.
    const answers = requests.map(({ expected }) => expected).join();
    const needs = findings.filter(
      ({ code, kind, path }) =>
        code === "unsupported" &&
        (!registry.kinds.has(kind) || new RegExp(`"${path.at(-1)}": (?!\\[\\]|null)`).test(answers)),
    );
    if (needs.length === 0 || !(error instanceof assert.AssertionError)) throw error;
    return described(needs);
  }
}

const suite: Suite = async (referenceDir) => {
  const root = join(referenceDir, "kuma");
  const sets = {};
  for (const set of SETS)
    for (const name of caseNames(join(root, set)))
      (sets[set] ??= []).push(await judged(name, () => judge(join(root, set, name), root)));
  return sets;
};

export default suite;
