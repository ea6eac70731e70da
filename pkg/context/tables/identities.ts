// Who each Dataplane is under mutual TLS, and who vouches for it.
import { holdsKey } from "../../envoy/redact.ts";
import { contentHash } from "../../envoy/resource.ts";
import { compareText, quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundTags, type Dataplane, type DataplaneInbound } from "../../model/kinds/dataplane.ts";
import { AUTHORITY, isTrustDomain, MESH_IDENTITY, type MeshIdentitySpec } from "../../model/kinds/identity.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import type { DataSource } from "../../model/kinds/tls.ts";
import { displayName, hasLabels, LABELS, resourceKey, selectableLabels, type Resource } from "../../model/resource.ts";
import { filledTemplate } from "../../model/template.ts";
import { builtInCaSecret, secretNamed } from "../secrets.ts";
import { WeakCache } from "../../util/weak-cache.ts";
import { resourceOf, resourcesOf, type Reader } from "../state.ts";
import type { Identity } from "../types.ts";
import type { BuiltInFact, ModeOf } from "./fact.ts";

/** A CA, as a backend of `Mesh.mtls` or a MeshIdentity names it. */
export interface Issuer {
  readonly name: string;
  /** The resource that defines it. */
  readonly source: string;
  readonly trustDomain: string;
  /** Whether the mesh trusts it without a MeshTrust. */
  readonly trusted: boolean;
  /** Of the certificates that it issues, in seconds. */
  readonly lifetime: number;
  readonly allowSelfSigned: boolean;
  readonly ca:
    | { readonly certificate: DataSource; readonly key: DataSource }
    | { readonly generate: { readonly lifetime: number; readonly rsaBits: number | undefined } };
}

/** No certificate has this name. */
export const NOBODY = "spiffe://nobody.invalid";

const DAY = 24 * 3600;
const CA_LIFETIME = 3650 * DAY;

export const socketKey = ({ port, transport }: Pick<DataplaneInbound, "port" | "transport">): string =>
  `${port}/${transport}`;

/** Percent-encoded, so that no tag can pass for another or for a second URI. */
const segment = (value: string) => encodeURIComponent(value.toWellFormed());

export const tagUri = (key: string, value: string): string =>
  `kuma://${key.split("/").map(segment).join("/")}/${segment(value)}`;

// A workload's instances have most of their tags in common, and their URIs are much of a large mesh's memory.
const recentUris = new Map<string, string>();
const RECENT_AT_MOST = 10_000;
const sharedInbounds = new WeakCache<Identity["inbounds"]>();

function sharedUri(uri: string): string {
  if (recentUris.size >= RECENT_AT_MOST) recentUris.clear();
  if (!recentUris.has(uri)) recentUris.set(uri, uri);
  return recentUris.get(uri)!;
}

/** How `summaryUri` writes a URI, or the start of a SPIFFE ID. Tags are hashed, to keep certificates and headers small. */
export const summaryItem = (uri: string): string =>
  uri.startsWith("kuma://") ? contentHash(uri).slice(0, 10) : segment(uri);

/**
 * One URI that stands for all the others of a certificate, since in a handshake Envoy judges each URI by itself.
 * Its host is the SPIFFE ID's, which any name constraint lets through, and no tag's URI has a "?".
 */
export const summaryUri = (trustDomain: string, uris: readonly string[]): string =>
  `kuma://${trustDomain}/?${uris.map(summaryItem).join("&")}`;

const zoneOf = ({ labels }: Resource) => labels[LABELS.kumaZone] ?? "default";

function identityIssuer(identity: Resource<MeshIdentitySpec>): Issuer | undefined {
  const { provider: { bundled } = {}, spiffeID: { trustDomain = "{{ .Mesh }}.{{ .Zone }}.mesh.local" } = {} } =
    identity.spec;
  if (!bundled) return undefined;
  const variables = { Mesh: identity.mesh, Zone: zoneOf(identity) };
  const filled = filledTemplate(trustDomain, variables, (key) => identity.labels[key]);
  // In lower case, a key that was typed here could no longer be recognised and hidden.
  const isValid = typeof filled === "string" && isTrustDomain(filled.toLowerCase()) && !holdsKey(filled);
  return {
    name: `identity.${identity.name}`,
    source: resourceKey(identity),
    trustDomain: isValid ? filled.toLowerCase() : "",
    trusted: bundled.meshTrustCreation !== "Disabled",
    lifetime: bundled.certificateParameters?.expiry ?? DAY,
    allowSelfSigned: bundled.insecureAllowSelfSigned === true || !bundled.ca,
    ca: bundled.ca
      ? { certificate: bundled.ca.certificate, key: bundled.ca.privateKey }
      : { generate: { lifetime: CA_LIFETIME, rsaBits: undefined } },
  };
}

/** A built-in CA that came in an export from Kuma, unless we have made one already and proxies may trust that. */
function exportedCa(reader: Reader, backend: string): Issuer["ca"] | undefined {
  if (resourceOf(reader, AUTHORITY, `backend.${backend}`)) return undefined;
  const source = (part: "cert" | "key") => ({ secret: builtInCaSecret(reader.mesh, backend, part) });
  const [certificate, key] = [source("cert"), source("key")];
  return secretNamed(reader, certificate.secret) && secretNamed(reader, key.secret) ? { certificate, key } : undefined;
}

/** Every CA of the mesh, by name. A backend that is listed but not enabled is trusted too, which is how a CA is replaced. */
export function issuers(reader: Reader): Issuer[] {
  const mesh = resourceOf(reader, MESH, reader.mesh);
  const backends = mesh?.spec.mtls?.enabledBackend ? mesh.spec.mtls.backends : [];
  const own = backends.map(({ name, dpCert, conf: { cert, key, caCert } }): Issuer => ({
    name: `backend.${name}`,
    source: resourceKey({ kind: MESH.name, mesh: reader.mesh, name: reader.mesh }),
    trustDomain: reader.mesh.toLowerCase(),
    trusted: true,
    lifetime: dpCert?.rotation?.expiration ?? DAY,
    allowSelfSigned: true,
    ca:
      cert && key
        ? { certificate: cert, key }
        : (exportedCa(reader, name) ?? {
            generate: { lifetime: caCert?.expiration ?? CA_LIFETIME, rsaBits: caCert?.RSAbits ?? caCert?.rsaBits },
          }),
  }));
  return [...own, ...resourcesOf(reader, MESH_IDENTITY).flatMap((identity) => identityIssuer(identity) ?? [])].toSorted(
    (a, b) => compareText(a.name, b.name),
  );
}

/** Of those that select the Dataplane, the one with the most labels, and then the first by name. */
function chosenIdentity(reader: Reader, dataplane: Dataplane): Resource<MeshIdentitySpec> | undefined {
  const wanted = ({ spec }: Resource<MeshIdentitySpec>) => spec.selector?.dataplane?.matchLabels ?? {};
  return resourcesOf(reader, MESH_IDENTITY)
    .filter(
      (identity) =>
        identity.spec.provider &&
        identity.spec.selector?.dataplane &&
        hasLabels(selectableLabels(dataplane), wanted(identity)),
    )
    .toSorted(
      (a, b) => Object.keys(wanted(b)).length - Object.keys(wanted(a)).length || compareText(a.name, b.name),
    )[0];
}

/** Set on a Dataplane whose proxy chose its name, which then must not give it an identity. */
export const WORKLOAD_ANNOTATION = "meshloom.io/workload";

export const workloadName = (dataplane: Dataplane): string =>
  dataplane.labels[LABELS.workload] ?? dataplane.annotations[WORKLOAD_ANNOTATION] ?? displayName(dataplane);

/** A Pod's workload has a name only within its namespace. */
function untaggedName(dataplane: Dataplane): string {
  const name = workloadName(dataplane);
  return dataplane.spec.pod ? `${name.replaceAll("_", "-")}_${dataplane.labels[LABELS.namespace]}_svc` : name;
}

export const serviceSpiffeId = (mesh: string, name: string): string =>
  `spiffe://${mesh.toLowerCase()}/${segment(name)}`;

/** Whether a Pod's tenant cannot have another namespace's ID from this path, whatever labels and account it chooses. */
const keepsNamespacesApart = ({ spec }: Resource<MeshIdentitySpec>, path: string) =>
  /\.Namespace|k8s\.kuma\.io\/namespace/.test(path) ||
  LABELS.namespace in (spec.selector?.dataplane?.matchLabels ?? {});

function templatedId(identity: Resource<MeshIdentitySpec>, dataplane: Dataplane): string | { fault: string } {
  const { labels, mesh } = dataplane;
  const [Namespace, ServiceAccount] = [labels[LABELS.namespace], labels["k8s.kuma.io/service-account"]];
  const written =
    identity.spec.spiffeID?.path ??
    (Namespace && ServiceAccount ? "/ns/{{ .Namespace }}/sa/{{ .ServiceAccount }}" : "/workload/{{ .Workload }}");
  const template =
    dataplane.spec.pod && !keepsNamespacesApart(identity, written) ? `/ns/{{ .Namespace }}${written}` : written;
  const variables = {
    Mesh: mesh,
    Zone: zoneOf(dataplane),
    Namespace,
    ServiceAccount,
    Workload: workloadName(dataplane),
  };
  const path = filledTemplate(template, variables, (key) => labels[key]);
  const trustDomain = identityIssuer(identity)?.trustDomain ?? "";
  if (typeof path !== "string")
    return {
      fault: `in the path of the MeshIdentity ${identity.name}, ${path.fault}; give the Dataplane that label, with only letters, digits, ".", "-" and "_"`,
    };
  if (trustDomain === "")
    return {
      fault: `the MeshIdentity ${identity.name} has no valid trust domain; make spiffeID.trustDomain come to letters, digits, ".", "-" and "_"`,
    };
  const id = `spiffe://${trustDomain}${path}`;
  return /^(\/[\w.-]+)+$/.test(path)
    ? id
    : { fault: `${quoted(id)} is not a SPIFFE ID; correct spiffeID in the MeshIdentity ${identity.name}` };
}

const UNLISTED = { port: 0, transport: "TCP" } as DataplaneInbound;

/** A MeshIdentity that selects the Dataplane goes before `Mesh.mtls`. */
function identityOf(reader: Reader, dataplane: Dataplane, modeOf: ModeOf | undefined): Identity | undefined {
  const mtls = resourceOf(reader, MESH, reader.mesh)?.spec.mtls;
  const backend = mtls?.backends.find(({ name }) => name === mtls.enabledBackend);
  const chosen = chosenIdentity(reader, dataplane);
  if (!chosen && !backend) return undefined;

  const templated = chosen && templatedId(chosen, dataplane);
  const idOf = (tags: Labels) =>
    typeof templated === "string"
      ? templated
      : serviceSpiffeId(reader.mesh, tags[LABELS.service] || untaggedName(dataplane));
  const live = dataplane.spec.inbounds.filter(({ state }) => state !== "Ignored");
  // An ignored inbound counts, so that it can join its service with the certificate that it has.
  const tagSets =
    dataplane.spec.inbounds.length > 0
      ? dataplane.spec.inbounds.map((inbound) => inboundTags(dataplane, inbound))
      : [dataplane.spec.gatewayTags ?? dataplane.labels];
  const sorted = (uris: string[]) => [...new Set(uris)].toSorted().map(sharedUri);
  const ids = sorted(tagSets.map(idOf));
  const issuer = chosen ? `identity.${chosen.name}` : `backend.${backend?.name}`;
  const byDefault = backend?.mode === "PERMISSIVE" ? "permissive" : "strict";
  const modes = live.map((inbound) => modeOf?.(reader, dataplane, inbound));
  const inbounds = live.map(
    (inbound, index) =>
      [
        socketKey(inbound),
        { mode: modes[index] ?? byDefault, spiffeId: idOf(inboundTags(dataplane, inbound)) },
      ] as const,
  );
  // A MeshTLS for one inbound must not open the other ports, so the mode is also asked for one that no policy can name.
  const unlisted = dataplane.spec.transparent ? modeOf?.(reader, dataplane, UNLISTED) : undefined;
  const tcpModes = [unlisted, ...modes.filter((_, index) => live[index]!.transport === "TCP")];
  return {
    issuer,
    uris: [
      ...ids,
      ...sorted(tagSets.flatMap((tags) => Object.entries(tags).map(([key, value]) => tagUri(key, value)))),
    ],
    inbounds: sharedInbounds.get(JSON.stringify(inbounds), () => Object.fromEntries(inbounds)),
    isStrictElsewhere: tcpModes.some((mode) => (mode ?? byDefault) === "strict"),
    fingerprint: contentHash(
      JSON.stringify([ids, live.map(({ address, port, transport }) => [address, port, transport])]),
    ),
    ...(chosen && byDefault === "permissive" && modes.includes(undefined) && { inheritsPermissive: true }),
    ...(typeof templated === "object" && templated),
  };
}

export const IDENTITIES: BuiltInFact = {
  name: "identity",
  keysOf: ({ kind, name }) => (kind === DATAPLANE.name ? [name] : []),
  derive({ reader, modeOf }, name) {
    const dataplane = resourceOf(reader, DATAPLANE, name);
    return dataplane && { rows: [["identities", name, identityOf(reader, dataplane, modeOf)]] };
  },
};
