// Services' host names. Each service claims some, and of the claims to one name the first in rank has it.
import { compareText, quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { HOSTNAME_GENERATOR, isDnsName, type HostnameGeneratorSpec } from "../../model/kinds/names.ts";
import { displayName, hasLabels, LABELS, selectableLabels, type Resource } from "../../model/resource.ts";
import { filledTemplate, isSimpleTemplate } from "../../model/template.ts";
import { NONE } from "../../util/lists.ts";
import { resourcesOf, type Reader } from "../state.ts";
import { serviceId, type GeneratedName, type Service, type ServiceKind } from "../types.ts";
import { generatedLabels, isServiceName } from "./workloads.ts";

interface Claim {
  readonly hostname: string;
  /** Text that sorts the stronger claim first, and ends with a line that is the service's id. */
  readonly rank: string;
}

const SUFFIX = ".mesh";
/** Those of Kuma's default HostnameGenerators. A tag has the name of the MeshService that Kuma would generate for it. */
const KUMA_SUFFIXES: Record<ServiceKind, string> = {
  Tag: ".svc.mesh.local",
  MeshService: ".svc.mesh.local",
  MeshExternalService: ".extsvc.mesh.local",
};
/** In order of rank. */
const KINDS = Object.keys(KUMA_SUFFIXES) as ServiceKind[];

/** The labels that the service would have in Kuma, which generators select by. Nothing, if it would be no resource. */
export function kumaLabels(mesh: string, service: Service): Labels | undefined {
  const { kind, name, labels } = service;
  if (kind === "Tag" && !isServiceName(name)) return undefined;
  return {
    [LABELS.env]: labels[LABELS.namespace] === undefined ? "universal" : "kubernetes",
    [LABELS.kumaZone]: "default",
    [LABELS.mesh]: mesh,
    [LABELS.origin]: "zone",
    ...(kind === "Tag" && generatedLabels(mesh, name)),
    ...selectableLabels(service),
  };
}

function generatedName(mesh: string, service: Service, generator: Resource<HostnameGeneratorSpec>): GeneratedName[] {
  const { selector, template } = generator.spec;
  const wanted = service.kind === "MeshExternalService" ? selector.meshExternalService : selector.meshService;
  const labels = wanted && kumaLabels(mesh, service);
  if (!labels || !hasLabels(labels, wanted.matchLabels) || !isSimpleTemplate(template)) return [];
  const [Namespace, Zone, DisplayName] = [labels[LABELS.namespace], labels[LABELS.kumaZone], displayName(service)];
  const Name = Namespace === undefined ? service.name : DisplayName;
  const hostname = filledTemplate(template, { Name, DisplayName, Namespace, Zone, Mesh: mesh }, (key) => labels[key]);
  const isGlobal = generator.labels[LABELS.origin] === "global";
  if (typeof hostname !== "string") return [{ generator: generator.name, ...hostname }];
  return isDnsName(hostname)
    ? [{ generator: generator.name, hostname, isGlobal }]
    : [{ generator: generator.name, fault: `${quoted(hostname)} is not a DNS name in lower case` }];
}

/** In order of generator. */
export const generatedNames = (cluster: Reader, mesh: string, service: Service): GeneratedName[] =>
  resourcesOf(cluster, HOSTNAME_GENERATOR)
    .flatMap((generator) => generatedName(mesh, service, generator))
    .toSorted((a, b) => compareText(a.generator, b.generator));

/** Written services go before tags' MeshServices, and those before workloads. Then default names go before generators'. */
function claimsOf(service: Service, generated: readonly GeneratedName[] = NONE): Claim[] {
  const { kind, name, labels, isGenerated } = service;
  const claims: Claim[] = [];
  const claim = (hostname: string, strength: string, standing = 0) => {
    if (claims.some((each) => each.hostname === hostname) || !isDnsName(hostname)) return;
    const rank = `${isGenerated ? 2 : standing} ${strength} ${KINDS.indexOf(kind)}\n${serviceId(kind, name)}`;
    claims.push({ hostname, rank });
  };
  if (service.ports.length === 0) return claims;
  claim(name + SUFFIX, "0");
  // Other spellings come last of all, so that a tag like "Orders" takes nothing from the workload "orders".
  claim(name.toLowerCase() + SUFFIX, "0", 3);
  if (kind === "Tag") claim(name.toLowerCase().replaceAll("_", ".") + SUFFIX, "1", 3);
  // The rest are a MeshService's names, which a tag has only if no written service wants them.
  const standing = Number(kind === "Tag");
  const isLocal = labels[LABELS.origin] !== "global";
  const hasDefault = { Tag: isServiceName(name), MeshService: !labels[LABELS.namespace], MeshExternalService: true };
  if (isLocal && hasDefault[kind]) claim(displayName(service) + KUMA_SUFFIXES[kind], "1", standing);
  for (const each of generated)
    if ("hostname" in each) claim(each.hostname, `${each.isGlobal ? 3 : 2} ${each.generator}`, standing);
  return claims;
}

/** What may follow a service's own name. Most claims are of that form, and are found without an index. */
const OWN_FORMS = KINDS.flatMap((kind) => [SUFFIX, KUMA_SUFFIXES[kind]].map((suffix) => ({ kind, suffix })));

const claimTerm = (hostname: string) => `claims to ${hostname}`;

/** The index entries for the service's other claims. */
export const claimEntries = (service: Service, generated: readonly GeneratedName[]): [term: string, item: string][] =>
  claimsOf(service, generated)
    .filter(({ hostname }) => ![SUFFIX, KUMA_SUFFIXES[service.kind]].some((end) => hostname === service.name + end))
    .map(({ hostname, rank }) => [claimTerm(hostname), rank]);

function claimsById(reader: Reader, id: string): Claim[] {
  const service = reader.get("services", id);
  return service ? claimsOf(service, reader.get("generatedNames", id)) : [];
}

// One careless template can have every service claim one name, and each of them then asks who has it.
const strongestRanks = new WeakMap<object, string[]>();

/** For a name that some service claims: the ids of the one that has it, and of the next in line if there is one. */
export function claimantsOf(reader: Reader, hostname: string): string[] {
  const filed = reader.get("index", claimTerm(hostname));
  const namesakes = OWN_FORMS.filter(({ suffix }) => hostname.endsWith(suffix))
    .map(({ kind, suffix }) => serviceId(kind, hostname.slice(0, -suffix.length)))
    .filter((id) => reader.get("services", id));
  if (!filed && namesakes.length < 2) return namesakes;
  if (filed && !strongestRanks.has(filed)) strongestRanks.set(filed, [...filed].toSorted().slice(0, 2));
  const own = namesakes.flatMap((id) => claimsById(reader, id).filter((each) => each.hostname === hostname));
  return [...own.map(({ rank }) => rank), ...((filed && strongestRanks.get(filed)) ?? [])]
    .toSorted()
    .slice(0, 2)
    .map((rank) => rank.slice(rank.indexOf("\n") + 1));
}

/** Whether or not it has them. */
export const claimedHostnames = (reader: Reader, id: string): string[] =>
  claimsById(reader, id).map(({ hostname }) => hostname);

/** The names that lead to the service, and to no other of its mesh. The default ones are first. */
export function hostnamesOf(reader: Reader, { kind, name }: Service): string[] {
  const id = serviceId(kind, name);
  return claimedHostnames(reader, id).filter((hostname) => claimantsOf(reader, hostname)[0] === id);
}
