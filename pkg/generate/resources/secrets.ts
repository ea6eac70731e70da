// Builders for what goes over SDS: a proxy's certificate, and the CAs that it trusts.
import { secretNamed } from "../../context/secrets.ts";
import { resourceOf, resourcesOf } from "../../context/state.ts";
import { issuers, type Issuer } from "../../context/tables/identities.ts";
import type { Identity } from "../../context/types.ts";
import { adsSource, typed } from "../../envoy/builders.ts";
import { contentHash } from "../../envoy/resource.ts";
import type { Message, Secret } from "../../envoy/types.ts";
import {
  CertificateError,
  certificatesIn,
  issuedCertificate,
  loadedAuthority,
  pemOf,
  type Authority,
} from "../../identity/certificates.ts";
import { hostFile, hostVariable } from "../../identity/host-access.ts";
import { isRoot, keyIdIn, pathFrom } from "../../identity/path.ts";
import { compareText, quoted, type Finding } from "../../model/diagnostic.ts";
import { AUTHORITY, MESH_TRUST, type KeyPair } from "../../model/kinds/identity.ts";
import type { DataSource } from "../../model/kinds/tls.ts";
import { resourceKey } from "../../model/resource.ts";
import { meshTlsSettings, type TlsSettings } from "../../policy/match/tls-modes.ts";
import type { CertificatePlan } from "../plan/types.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder } from "./builder.ts";

export const IDENTITY_SECRET = "identity";
export const TRUST_SECRET = "mesh_trust";

const REREAD_MS = 30_000;

/** Why something cannot be had. With no message, it is on its way. */
export interface Unavailable {
  readonly fault: string | undefined;
  readonly code: CertificateError["code"];
}

/** Something absent may yet arrive, so it is only a warning. */
export const faultFinding = ({ fault, code }: Unavailable, outcome: string): Finding => ({
  severity: code === "not-found" ? "warning" : "error",
  code,
  message: `${outcome}: ${fault}`,
});

export const sdsSource = (name: string): Message<"envoy.extensions.transport_sockets.tls.v3.SdsSecretConfig"> => ({
  name,
  sdsConfig: adsSource(),
});

export const certificateSecret = (name: string, { certificate, key }: KeyPair): Secret => ({
  name,
  tlsCertificate: { certificateChain: { inlineString: certificate }, privateKey: { inlineString: key } },
});

export function secretBuilder(key: string, make: () => Secret): ResourceBuilder<"secrets"> {
  return { key: `secret ${key}`, type: "secrets", make };
}

/** Turns what is wrong with some key material into a value, which can be cached. */
export function orFault<T>(compute: () => T): T | Unavailable {
  try {
    return compute();
  } catch (error) {
    if (error instanceof CertificateError) return { fault: error.message, code: error.code };
    throw error;
  }
}

/** Throws `CertificateError`. */
export function dataOf(scope: Scope, source: DataSource): string {
  if ("inline" in source) return source.inline;
  if ("variable" in source) return hostVariable(source.variable, scope.environment.hostAccess);
  if ("secret" in source) {
    const data = secretNamed(scope, source.secret)?.spec.data;
    if (data === undefined)
      throw new CertificateError(`there is no Secret ${quoted(source.secret)}; add it`, { code: "not-found" });
    return Buffer.from(data, "base64").toString();
  }
  const read = () => {
    scope.expire(`file ${source.file}`, REREAD_MS);
    return orFault(() => hostFile(source.file, scope.environment.hostAccess));
  };
  const content = scope.cached(`file ${source.file}`, read);
  if (typeof content !== "string") throw new CertificateError(content.fault);
  return content;
}

const sameJson = (a: unknown, b: unknown) => JSON.stringify(a) === JSON.stringify(b);

const meshIssuers = (scope: Scope) => scope.cached("issuers", () => issuers(scope), sameJson);

export const issuerOf = (scope: Scope, { issuer }: Identity): Issuer | undefined =>
  meshIssuers(scope).find(({ name }) => name === issuer);

export const tlsSettings = (scope: Scope): TlsSettings =>
  scope.cached("tls-settings", () => meshTlsSettings(scope, scope.environment.registry), sameJson);

/** Every bundle of every MeshTrust. A damaged one has no certificates. */
function trustBundles(scope: Scope) {
  const compute = () =>
    resourcesOf(scope, MESH_TRUST).flatMap((trust) =>
      trust.spec.caBundles.map(({ pem }, index) => {
        const read = orFault(() => certificatesIn(pem.value));
        const certificates = "fault" in read ? [] : read;
        return { domain: trust.spec.trustDomain, resource: resourceKey(trust), index, certificates };
      }),
    );
  return scope.cached("trust-bundles", compute);
}

export function authorityOf(scope: Scope, name: string): Authority | Unavailable {
  const load = (): Authority | Unavailable => {
    const issuer = meshIssuers(scope).find((each) => each.name === name);
    const ca = issuer?.ca;
    const pair =
      ca &&
      ("generate" in ca
        ? resourceOf(scope, AUTHORITY, name)?.spec
        : { certificate: dataOf(scope, ca.certificate), key: dataOf(scope, ca.key) });
    if (!pair) return { fault: undefined, code: "not-found" };
    const checkAgainAt = (time: number) => scope.expire(`authority ${name}`, time - Date.now());
    try {
      const trusted = trustBundles(scope).filter(({ domain }) => domain === issuer.trustDomain);
      const authority = loadedAuthority(
        pair,
        trusted.flatMap(({ certificates }) => certificates),
      );
      if (authority.selfSigned && !issuer.allowSelfSigned)
        throw new CertificateError("the CA is self-signed; use an intermediate, or set insecureAllowSelfSigned");
      checkAgainAt(authority.expires);
      return authority;
    } catch (error) {
      if (error instanceof CertificateError && error.until) checkAgainAt(error.until);
      throw error;
    }
  };
  return scope.cached(`authority ${name}`, () => orFault(load), sameJson);
}

/** Each trust domain with the CAs that may vouch for it. */
export function trustDomains(scope: Scope): [domain: string, bundle: string][] {
  const compute = () => {
    const bundles = new Map<string, Set<string>>();
    const add = (domain: string, pem: string) =>
      bundles.set(domain, (bundles.get(domain) ?? new Set<string>()).add(pem));
    for (const { name, trustDomain } of meshIssuers(scope).filter(
      (issuer) => issuer.trusted && issuer.trustDomain !== "",
    )) {
      const authority = authorityOf(scope, name);
      // Envoy's SPIFFE validator trusts nothing short of a root.
      if ("chain" in authority && authority.rooted) add(trustDomain, authority.chain);
    }
    for (const { domain, certificates } of trustBundles(scope))
      if (certificates.length > 0) add(domain, pemOf(certificates));
    return Array.from(bundles, ([domain, pems]): [string, string] => [domain, [...pems].toSorted().join("")]).toSorted(
      ([a], [b]) => compareText(a, b),
    );
  };
  return scope.cached("trust-domains", compute, sameJson);
}

/**
 * How a CA looks to a verifier that has its trust domain's bundle: whether its path leads to a root there, and whether
 * another CA there has its name but no key identifier.
 */
export function standingOf(scope: Scope, { name, trustDomain }: Issuer): { anchored: boolean; ambiguous: boolean } {
  const compute = () => {
    const [authority, bundle] = [authorityOf(scope, name), new Map(trustDomains(scope)).get(trustDomain)];
    if ("fault" in authority || bundle === undefined) return { anchored: false, ambiguous: false };
    const [[own, ...above], trusted] = [certificatesIn(authority.chain), certificatesIn(bundle)];
    const root = pathFrom(own, [...above, ...trusted]).find(isRoot);
    return {
      anchored: root !== undefined && trusted.some(({ publicKey }) => publicKey.equals(root.publicKey)),
      ambiguous: trusted.some(
        (other) => other.subject === own.subject && !keyIdIn(other) && !other.publicKey.equals(own.publicKey),
      ),
    };
  };
  return scope.cached(`standing ${name} ${trustDomain}`, compute, sameJson);
}

/** The MeshTrust bundles that `trustDomains` has to leave out. */
export function trustFindings(scope: Scope): Finding[] {
  const compute = () =>
    trustBundles(scope)
      .filter(({ certificates }) => certificates.length === 0)
      .map(({ resource, index }): Finding => ({
        severity: "error",
        code: "invalid",
        resource,
        path: ["caBundles", index, "pem", "value"],
        message: "is a damaged certificate, so it is not trusted; export it again",
      }));
  return scope.cached("trust-findings", compute, sameJson);
}

export function trustBuilder(scope: Scope): ResourceBuilder<"secrets"> {
  return secretBuilder(TRUST_SECRET, () => {
    // Unlike a plain bundle, this keeps one domain's CA from vouching for another's workloads.
    const domains = trustDomains(scope).map(([name, inlineString]) => ({ name, trustBundle: { inlineString } }));
    const typedConfig = typed("envoy.extensions.transport_sockets.tls.v3.SPIFFECertValidatorConfig", {
      trustDomains: domains,
    });
    return {
      name: TRUST_SECRET,
      validationContext: { customValidatorConfig: { name: "envoy.tls.cert_validator.spiffe", typedConfig } },
    };
  });
}

/** With only RSA ciphers on offer, an ECDSA certificate could never be used. */
const needsRsa = ({ tlsCiphers = [] }: TlsSettings) =>
  tlsCiphers.length > 0 && tlsCiphers.every((cipher) => cipher.includes("-RSA-"));

/** The one resource that is not a function of the snapshot. It is made again between half and three quarters through its life. */
export function certificateBuilder(
  scope: Scope,
  { dataplane, issuer, uris }: CertificatePlan,
): ResourceBuilder<"secrets"> {
  const { name, lifetime } = issuer;
  const rsa = needsRsa(tlsSettings(scope));
  const key = `${IDENTITY_SECRET} ${dataplane} ${contentHash(JSON.stringify([name, uris, lifetime, rsa]))}`;
  const make = () => {
    const authority = authorityOf(scope, name);
    // With a fault, the proxy's plan is about to lose its certificate.
    if ("fault" in authority || scope.environment.isPreview) return { name: IDENTITY_SECRET };
    scope.expire(key, lifetime * 1000 * (0.5 + Math.random() / 4));
    const bySerial = standingOf(scope, issuer).ambiguous;
    return certificateSecret(IDENTITY_SECRET, issuedCertificate(authority, uris, lifetime, { rsa, bySerial }));
  };
  return secretBuilder(key, make);
}
