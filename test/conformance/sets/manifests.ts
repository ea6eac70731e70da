// The examples from Kuma's documentation: each loads, and each policy gives configuration that Envoy accepts.
import assert from "node:assert/strict";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { Engine } from "../../../pkg/control-plane/engine.ts";
import { decodedResource } from "../../../pkg/envoy/resource.ts";
import { LABELS, resourceKey } from "../../../pkg/model/resource.ts";
import { whileOpen } from "../../support/generator.ts";
import { judged, type CaseResult, type Suite } from "../case.ts";
import { described, documentsIn, filesUnder, parsed, pluginFor } from "../kuma/files.ts";
import { envoyValidator } from "../manifests/envoy-validate.ts";
import { matchingMesh } from "../manifests/matching-mesh.ts";
import { alsoRejectedBy } from "../manifests/rejections.ts";

const MTLS = { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin", mode: "PERMISSIVE" }] };
const PROTOCOLS = ["http", "grpc", "tcp"];

async function served(engine: Engine, proxy: string) {
  const { config, diagnostics } = await engine.render(proxy, { kind: "envoy" });
  const { codec } = engine.generator.environment;
  const secrets = await whileOpen(engine.generator, proxy, { kind: "envoy" }, ({ set }) =>
    Array.from(set.resources.secrets.values(), (each) => decodedResource(codec, "secrets", each)),
  );
  return { config, secrets, diagnostics: [...engine.store.diagnostics(), ...diagnostics] };
}

/** The proxy's configuration with the policy, and whether it differs from that without. */
async function rendered(document, policy, protocol: string, meshFields = {}, weaker: object[] = []) {
  const { proxy, resources } = matchingMesh(policy, protocol);
  const engine = new Engine();
  const step = async (added) => {
    await engine.publish(engine.store.apply(added));
    return served(engine, proxy);
  };
  const before = await step([{ type: "Mesh", name: policy.mesh, ...meshFields }, ...resources, ...weaker]);
  // A route that is there to be referred to has no effect on TCP.
  const faults = before.diagnostics.filter(({ code }) => code !== "no-effect");
  assert.ok(faults.length === 0, `the matching mesh is faulty: ${described(faults)}`);
  const { config, secrets, diagnostics: all } = await step([document]);
  // The matching mesh has no callers for a policy to tell apart.
  const diagnostics = all.filter(
    ({ code, field }) => code !== "no-match" || !/^spec\.(from|rules)\[/.test(field ?? ""),
  );
  await engine.close();
  const unmatched = diagnostics.filter(({ code }) => code === "not-found" || code === "no-match");
  assert.ok(unmatched.length === 0, `the mesh does not match: ${described(unmatched)}`);
  return { protocol, config: { ...config, secrets }, diagnostics, changed: !isDeepStrictEqual(config, before.config) };
}

/** Returns why the policy changes nothing, if that is so. */
async function checkRendering(document, policy, validate): Promise<string | undefined> {
  const renderings = (meshFields?, weaker?) =>
    Promise.all(PROTOCOLS.map((each) => rendered(document, policy, each, meshFields, weaker)));
  const results = await renderings();
  // These kinds act only on a proxy that has an identity.
  if (pluginFor(policy.kind).definition.guardsTraffic) results.push(...(await renderings({ mtls: MTLS })));
  // It may say just what the defaults do.
  if (!results.some(({ changed }) => changed))
    results.push(
      ...(await renderings({ skipCreatingInitialPolicies: ["*"], networking: { outbound: { passthrough: false } } })),
    );
  // Skipping the defaults leaves timeouts, so one that repeats those shows only against a weaker policy.
  if (policy.kind === "MeshTimeout" && !results.some(({ changed }) => changed)) {
    const spec = { to: [{ targetRef: { kind: "Mesh" }, default: { connectionTimeout: "77s" } }] };
    results.push(...(await renderings({}, [{ type: "MeshTimeout", mesh: policy.mesh, name: "zz-weaker", spec }])));
  }
  const changes = results.filter(({ changed }) => changed);
  const diagnostics = results.flatMap((result) => result.diagnostics);
  const failures = diagnostics.filter(({ severity }) => severity === "error");
  assert.ok(failures.length === 0, described(failures));
  for (const { protocol, config } of changes) {
    const complaint = await validate(config);
    assert.ok(complaint === undefined, `Envoy rejects it on ${protocol} services: ${complaint}`);
  }
  if (policy.labels[LABELS.effect] === "shadow") {
    assert.ok(changes.length === 0, "is a shadow policy, but was applied");
    return "it is a shadow policy";
  }
  if (changes.length > 0) return undefined;
  const reasons = diagnostics.filter(({ resource }) => resource === resourceKey(policy));
  assert.ok(reasons.length > 0, "changes nothing in a mesh that it matches, and no warning says why");
  return described(reasons);
}

/** A Mesh, identity or external service that asks for TLS gets it in a form that Envoy accepts, or is closed with a reason. */
async function checkSecurity(document, resource, validate) {
  const { kind, spec, mesh, name } = resource;
  if (!(kind === "MeshIdentity" || spec.mtls?.enabledBackend || (spec.tls ?? spec.networking?.tls)?.enabled)) return;
  const outbound =
    kind === "MeshExternalService"
      ? { backendRef: { kind, name } }
      : { tags: { [LABELS.service]: spec.tags?.[LABELS.service] ?? "subject" } };
  const inbound = [{ port: 80, servicePort: 8080, tags: { [LABELS.service]: "subject" } }];
  const subject = {
    type: "Dataplane",
    mesh,
    name: "subject",
    labels: spec.selector?.dataplane?.matchLabels,
    networking: { address: "127.0.0.1", inbound, outbound: [{ port: 1, ...outbound }] },
  };
  const engine = new Engine();
  await engine.publish(
    engine.store.apply([...(kind === "Mesh" ? [] : [{ type: "Mesh", name: mesh }]), subject, document]),
  );
  const { config, secrets, diagnostics } = await served(engine, `${mesh}.subject`);
  await engine.close();
  const closed = diagnostics.some((each) => each.resource === resourceKey(resource));
  assert.ok(closed || JSON.stringify(config).includes("TlsContext"), "gives no TLS, and nothing says why");
  const complaint = await validate({ ...config, secrets });
  assert.ok(complaint === undefined, `Envoy rejects it: ${complaint}`);
}

async function judge(document, validate) {
  const { resource, findings } = parsed(document);
  const errors = findings.filter(({ severity, code }) => severity === "error" && code !== "unsupported");
  for (const error of errors) {
    error.sharedWith = await alsoRejectedBy(document, error, validate);
    assert.ok(error.sharedWith, `rejected for a reason that only we have: ${described([error])}`);
  }
  if (errors.length > 0) return { note: `rejected, as by ${errors[0].sharedWith}: ${described(errors.slice(0, 1))}` };

  const unsupported = findings.filter(({ code }) => code === "unsupported");
  assert.ok(!unsupported.some(({ field }) => field === ""), "is unsupported, with no field named");
  assert.ok(resource ?? unsupported.length > 0, "was skipped");
  const idle = resource && pluginFor(resource.kind) && (await checkRendering(document, resource, validate));
  if (resource && unsupported.length === 0) await checkSecurity(document, resource, validate);
  if (unsupported.length > 0) return described(unsupported);
  return idle ? { note: `changes nothing: ${idle}` } : undefined;
}

const suite: Suite = async (referenceDir) => {
  const dir = join(referenceDir, "manifests");
  const files = filesUnder(dir).filter((file) => file.endsWith(".yaml"));
  if (files.length === 0) return {};
  const validate = envoyValidator();
  const results: CaseResult[] = [];
  const queue = files.entries();
  const worker = async () => {
    for (const [index, file] of queue)
      results[index] = await judged(file.replace(/\.yaml$/, ""), () =>
        judge(documentsIn(join(dir, file))[0], validate),
      );
  };
  await Promise.all(Array.from({ length: Math.min(availableParallelism(), 8) }, worker));
  return { manifests: results };
};

export default suite;
