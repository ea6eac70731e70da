// Kuma's cases for the Dataplane of a Pod, and for the MeshServices of a Service.
import assert from "node:assert/strict";
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import { generatedResources } from "../../../pkg/context/generated.ts";
import { meshState, resourceOf } from "../../../pkg/context/state.ts";
import { liveDocument, parsedResource } from "../../../pkg/model/documents.ts";
import { GENERATED_MESH_SERVICE } from "../../../pkg/model/kinds/services.ts";
import { copiedLabels, type PodOptions } from "../../../pkg/sources/kubernetes/pods/dataplane.ts";
import { podDefinition } from "../../../pkg/sources/kubernetes/pods/definition.ts";
import { metadataOf, podOf } from "../../../pkg/sources/kubernetes/pods/pod.ts";
import { directCluster } from "../../support/cluster.ts";
import { judged, type Suite } from "../case.ts";
import { assertAlike } from "../kuma/compare.ts";
import { described, documentsIn, filesUnder, registry, yamlIn } from "../kuma/files.ts";

/** What Kuma's tests set for a case, beyond its files. */
const OPTIONS: Record<string, PodOptions> = {
  31: { workloadLabels: ["app.kubernetes.io/name", "app"] },
};
const NODE_LABELS = ["topology.kubernetes.io/region"];
/** By case, the cases whose files it uses when it has none of its own. */
const BORROWED = { 24: "08", 25: "08", "node-labels-inbound-tags-disabled": "26" };
/** The serviceless cases have no expected file. */
const OWNERS = {
  "01": "test-server",
  "02": "test-job",
  "03": "test-rs",
  "05": "test-pod-1",
  "06": "test-ds",
};

function inputsOf(dir: string, name: string) {
  return (...parts: string[]): any[] => {
    const files = parts.flatMap((part) => [name, BORROWED[name]].map((stem) => join(dir, `${stem}.${part}.yaml`)));
    return files
      .filter((file) => existsSync(file))
      .slice(0, 1)
      .flatMap(documentsIn);
  };
}

function serviceOf({ metadata, spec }): any {
  const { resource, findings } = parsedResource(
    liveDocument({ apiVersion: "v1", kind: "Service", metadata, spec }),
    registry.kinds,
  );
  return resource ?? assert.fail(`a Service is refused: ${described(findings)}`);
}

function dataplaneOf(inputs: ReturnType<typeof inputsOf>, options: PodOptions): any {
  const [[node], [owner]] = [inputs("node"), inputs("replicasets-for-pod", "job-for-pod")];
  const surroundings = {
    services: inputs("services-for-pod").map(serviceOf),
    node: copiedLabels(node ?? { metadata: {} }, options),
    ownersOfOwner: owner && metadataOf(owner).ownerReferences,
  };
  const { document, parsed } = podDefinition(podOf(inputs("pod")[0]), surroundings, options, registry.kinds);
  assert.ok(parsed.resource, `its Dataplane is refused: ${described(parsed.findings)}`);
  return document.value;
}

function judgePod(dir: string, name: string) {
  const [inputs, expected] = [inputsOf(dir, name), yamlIn(join(dir, `${name}.dataplane.yaml`))];
  const [[pod], [existing], theirs] = [inputs("pod"), inputs("existing-dataplane"), expected.spec.networking];
  // No file says whether inbound tags are on, but the expected inbounds do.
  const inboundTags = theirs.inbound?.some(({ tags }) => tags) ?? true;
  const ours = dataplaneOf(inputs, { kumaZone: "zone-1", nodeLabels: NODE_LABELS, inboundTags, ...OPTIONS[name] });
  const { address, inbound, transparentProxying } = ours.spec.networking;
  const isLeftOver = (key) =>
    key in (existing?.metadata?.labels ?? {}) && !(key in ours.metadata.labels || key in (pod.metadata.labels ?? {}));
  const labels = Object.fromEntries(Object.entries(expected.metadata.labels).filter(([key]) => !isLeftOver(key)));
  assertAlike(
    [ours.mesh, ours.metadata.labels, address],
    [expected.mesh, labels, theirs.address],
    "mesh, labels and address",
  );
  assertAlike(transparentProxying, theirs.transparentProxying, "transparentProxying");
  assert.equal(
    transparentProxying?.reachableBackends === undefined,
    theirs.transparentProxying?.reachableBackends === undefined,
  );

  const notes = new Set<string>();
  const declared = pod.spec.containers.flatMap(({ ports }) => ports ?? []).map(({ containerPort }) => containerPort);
  const wanted = (theirs.inbound ?? []).map(({ port, name: portName, protocol, tags, state = "Ready" }) => {
    const isHeld =
      state === "Ready" && !declared.includes(port) && pod.status.containerStatuses?.some(({ ready }) => !ready);
    if (isHeld) notes.add("a port that no container declares follows them all");
    return { port, name: portName, protocol, tags, state: isHeld ? "NotReady" : state };
  });
  const overTcp = inbound.filter(({ protocol }) => protocol !== "udp");
  if (overTcp.length < inbound.length) notes.add("UDP ports are kept");
  assertAlike(overTcp, wanted, "inbounds");
  return notes.size > 0 ? { note: `we differ in that ${[...notes].join(", and ")}` } : undefined;
}

function judgeOwner(dir: string, name: string) {
  const inputs = inputsOf(dir, name);
  const [[{ metadata }], [owner]] = [inputs("pod"), inputs("replicasets-for-pod", "job-for-pod")];
  const expected =
    OWNERS[name] ?? ((owner?.metadata.ownerReferences ?? metadata.ownerReferences)?.[0] ?? metadata).name;
  const [{ tags }] = dataplaneOf(inputs, {}).spec.networking.inbound;
  assert.equal(tags["kuma.io/service"], `${expected}_${metadata.namespace}_svc`);
}

const keyOf = ({ name, spec }) => spec.selector?.dataplaneRef?.name ?? name;

async function judgeService(stem: string) {
  const items: any[] = yamlIn(`${stem}.meshservice.yaml`).items ?? [];
  const inboundTags = !items.some(({ spec }) => spec.selector?.dataplaneLabels);
  const { engine, put } = directCluster({ inboundTags });
  // Kuma's controller replaces what it wrote before. We write nothing, so there is no such thing.
  const documents = documentsIn(`${stem}.resources.yaml`).filter(
    ({ kind, metadata }) => kind !== "MeshService" || !metadata.ownerReferences,
  );
  put(...documents);
  const ours = engine.store.meshes().flatMap((state) =>
    generatedResources(state, "MeshService").map(({ labels: all, spec, name: full }) => {
      const { "kuma.io/display-name": name, "k8s.kuma.io/namespace": namespace, ...labels } = all;
      const { service, selector, vips } = resourceOf(
        meshState(engine.store.snapshot, state.mesh),
        GENERATED_MESH_SERVICE,
        full,
      )!.spec;
      const owner = selector.dataplaneRef ? `Pod ${selector.dataplaneRef.name}` : `Service ${service}`;
      return { name, namespace, labels, spec, vips: vips.map((ip) => ({ ip })), owner };
    }),
  );
  await engine.close();
  assert.equal(new Set(ours.map(({ name }) => name).filter((name) => name.length <= 63)).size, ours.length, "names");
  const theirs = items
    .filter(({ metadata }) => metadata.ownerReferences)
    .map(({ metadata: { name, namespace, labels, ownerReferences }, spec, status }) => {
      const owner = `${ownerReferences[0].kind} ${ownerReferences[0].name}.${namespace}`;
      return { name, namespace, labels, spec, vips: status.vips, owner };
    });
  const byKey = (list: any[]) => Object.fromEntries(list.map((each) => [keyOf(each), { ...each, name: undefined }]));
  assertAlike(byKey(ours), byKey(theirs), "MeshServices");
}

const stems = (dir: string, suffix: string) =>
  filesUnder(dir).flatMap((file) => (file.endsWith(suffix) ? file.slice(0, -suffix.length) : []));

const suite: Suite = async (referenceDir) => {
  const [pods, services] = ["pod-to-dataplane", "service-to-meshservice"].map((set) => join(referenceDir, "kuma", set));
  const serviceless = join(pods, "serviceless");
  const sets = {
    "pod-to-dataplane": await Promise.all([
      ...stems(pods, ".dataplane.yaml")
        .filter((name) => name === basename(name))
        .map((name) => judged(name, () => judgePod(pods, name))),
      ...stems(serviceless, ".pod.yaml").map((name) =>
        judged(`serviceless/${name}`, () => judgeOwner(serviceless, name)),
      ),
    ]),
    "service-to-meshservice": await Promise.all(
      stems(services, ".resources.yaml").map((name) => judged(name, () => judgeService(join(services, name)))),
    ),
  };
  return Object.fromEntries(Object.entries(sets).filter(([, results]) => results.length > 0));
};

export default suite;
