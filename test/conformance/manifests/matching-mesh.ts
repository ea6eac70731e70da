// The smallest mesh in which a policy selects a proxy, and everything that it refers to exists.
import { legacyName } from "../../../pkg/context/destinations.ts";
import { LABELS } from "../../../pkg/model/resource.ts";
import { wantedTags } from "../../../pkg/policy/match/select.ts";
import { deepEntries } from "../kuma/compare.ts";

const LOOPBACK = "127.0.0.1";
const BYSTANDER = { kind: "MeshServiceSubset", name: "bystander" };

/** The name and labels of a resource that the reference picks. */
function referent(ref, policy, fallback: string) {
  const name = ref.name ?? ref.labels?.[LABELS.displayName] ?? fallback;
  const namespace = ref.namespace ?? ref.labels?.[LABELS.namespace] ?? policy.labels[LABELS.namespace];
  return {
    name: namespace ? `${name}.${namespace}` : name,
    labels: { [LABELS.displayName]: name, ...(namespace && { [LABELS.namespace]: namespace }), ...ref.labels },
  };
}

/** Services that a patch knows by their tag, or by the name of their cluster. */
function mentionedServices(spec) {
  return deepEntries(spec.default)
    .flatMap(([key, value]) => (key === LABELS.service ? value : key === "cluster" ? (value.match?.name ?? []) : []))
    .filter((name) => !name.includes(":"))
    .map((name) => ({ kind: "MeshServiceSubset", name }));
}

/** A name such as `api_shop_svc_80` is a tag, and also a port of a MeshService. */
function inBothDialects(ref) {
  const legacy = ref.kind === "MeshService" && legacyName(ref.name);
  return legacy ? [ref, { ...ref, ...legacy }] : [ref];
}

/** What the proxy shares with its near endpoints: a zone, and any tags that the policy has an affinity for. */
function nearLabels(spec) {
  const keys = deepEntries(spec).flatMap(([name, list]) => (name === "affinityTags" ? list.map(({ key }) => key) : []));
  return Object.fromEntries([LABELS.zone, ...keys].map((key) => [key, "near"]));
}

/** The inbound that a patch names, if it names one on loopback. */
function mentionedInbound(spec) {
  for (const [, match] of deepEntries(spec.default).filter(([key]) => key === "match")) {
    const [, address, port] = /^inbound:(127\.[\d.]+):(\d+)$/.exec(match?.listenerName ?? "") ?? [];
    if (address) return { address, port: Number(port), tags: match.listenerTags };
  }
  return { port: 80 };
}

/** Every service in it speaks `protocol`, and every address is a loopback one. */
export function matchingMesh(policy, protocol: string): { proxy: string; resources: object[] } {
  const { targetRef: top = { kind: "Mesh" }, to = [] } = policy.spec;
  const resources = new Map<string, any>();
  const outbounds = new Map<string, object>();
  const add = (resource) => {
    const key = `${resource.type}/${resource.name}`;
    if (!resources.has(key)) resources.set(key, { mesh: policy.mesh, ...resource });
    return resources.get(key);
  };
  const near = nearLabels(policy.spec);
  /** One near the proxy and one far from it, so that a preference shows. Returns their port. */
  const addEndpoints = (tags) => {
    const port = 20_000 + resources.size;
    const inbound = [{ port, tags: { ...tags, [LABELS.protocol]: protocol } }];
    for (const [index, labels] of [near, { [LABELS.zone]: "far" }].entries()) {
      const networking = { address: `127.0.0.${index + 1}`, inbound };
      add({ type: "Dataplane", name: `endpoint-${resources.size}`, labels, networking });
    }
    return port;
  };

  /** Returns the fields of an outbound that reaches it. */
  function addService(ref) {
    if (ref.kind.endsWith("Subset") || legacyName(ref.name)) {
      const tags = { [LABELS.service]: BYSTANDER.name, ...wantedTags(ref) };
      addEndpoints(tags);
      return { tags };
    }
    const { name, labels } = referent(ref, policy, "labelled");
    const port = ref.port ?? (Number(ref.sectionName) || 80);
    if (ref.kind === "MeshExternalService") {
      add({
        type: ref.kind,
        name,
        labels,
        spec: { match: { port, protocol }, endpoints: [{ address: LOOPBACK, port }] },
      });
      return { backendRef: { kind: ref.kind, name } };
    }
    const selector = { dataplaneTags: { serves: name } };
    const { ports } = add({
      type: "MeshService",
      name,
      labels,
      spec: { selector, trafficDistribution: "PreferSameZone", ports: [] },
    }).spec;
    const known = ports.find((each) => each.port === port);
    if (known) known.name ??= ref.sectionName;
    else ports.push({ port, name: ref.sectionName, appProtocol: protocol, targetPort: addEndpoints({ serves: name }) });
    return { backendRef: { kind: "MeshService", name, port } };
  }

  const backends = policy.uses.filter(({ type }) => type === "backend").map(({ value }) => value);
  const targets = [
    BYSTANDER,
    ...to.flatMap(({ targetRef }) => inBothDialects(targetRef)),
    ...mentionedServices(policy.spec),
  ];
  // A reference with a port goes first, so that one without means that same port.
  for (const ref of [...backends.filter(({ port }) => port), ...targets, ...backends]) {
    if (!/^Mesh(Subset|Service|ServiceSubset|ExternalService)$/.test(ref.kind)) continue;
    const sibling = backends.find(({ name, port }) => port && name === ref.name);
    const outbound = addService({ port: sibling?.port, ...ref });
    if (targets.includes(ref)) outbounds.set(JSON.stringify(outbound), outbound);
  }
  for (const ref of [top, ...targets].filter(({ kind }) => kind === "MeshHTTPRoute")) {
    const rules = [{ matches: [{ path: { type: "PathPrefix", value: "/routed" } }], default: {} }];
    add({ type: ref.kind, ...referent(ref, policy, "route"), spec: { to: [{ targetRef: BYSTANDER, rules }] } });
  }

  for (const [, ref] of deepEntries(policy.spec).filter(([, value]) => value?.kind === "MeshOpenTelemetryBackend"))
    add({ type: ref.kind, ...referent(ref, policy, "collector"), spec: {} });

  const byTags = /Subset$|^MeshService$/.test(top.kind);
  const inbound = mentionedInbound(policy.spec);
  const subject = referent(top.kind === "Dataplane" ? top : {}, policy, "subject");
  const tags = {
    [LABELS.service]: "subject",
    ...inbound.tags,
    ...(byTags && wantedTags(top)),
    [LABELS.protocol]: protocol,
  };
  const { name } = add({
    type: "Dataplane",
    name: subject.name,
    labels: { ...near, ...subject.labels },
    networking: {
      address: LOOPBACK,
      inbound: [{ ...inbound, name: top.sectionName, servicePort: 8080, tags }],
      ...(/passthrough/i.test(JSON.stringify([policy.kind, policy.spec])) && {
        transparentProxying: { redirectPortInbound: 15_006, redirectPortOutbound: 15_001 },
      }),
      outbound: [...outbounds.values()].map((outbound, index) => ({ port: 10_000 + index, ...outbound })),
    },
  });
  return { proxy: `${policy.mesh}.${name}`, resources: [...resources.values()] };
}
