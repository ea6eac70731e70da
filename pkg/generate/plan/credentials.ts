// Whether a Dataplane's proxy can be given a certificate, and the names in it.
import { resourcesOf } from "../../context/state.ts";
import { summaryUri, tagUri } from "../../context/tables/identities.ts";
import type { Identity } from "../../context/types.ts";
import { permitsUri } from "../../identity/path.ts";
import { quoted, type Finding } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { resourceKey } from "../../model/resource.ts";
import type { PolicySpec } from "../../policy/kind.ts";
import { isShadow, wantedTags } from "../../policy/match/select.ts";
import { append } from "../../util/lists.ts";
import {
  authorityOf,
  faultFinding,
  issuerOf,
  standingOf,
  trustDomains,
  trustFindings,
  type Unavailable,
} from "../resources/secrets.ts";
import type { Scope } from "../scope.ts";
import type { CertificatePlan } from "./types.ts";

interface Credentials {
  readonly identity: Identity | undefined;
  /** Nothing if it has no identity, or cannot prove it. */
  readonly certificate?: CertificatePlan;
  readonly findings: readonly Finding[];
}

const INHERITED_MODE =
  "takes the PERMISSIVE mode of Mesh.mtls, so plaintext callers get in with no permission, which Kuma would refuse; add a MeshTLS with mode Strict, or with mode Permissive to keep it so";

/** By a tag's URI, the `from` entries of permissions that know their callers by it. */
function entriesByTag(scope: Scope) {
  const compute = () => {
    const entries = new Map<string, { finding: Finding; denies: boolean }[]>();
    for (const policy of resourcesOf<PolicySpec>(scope, { name: "MeshTrafficPermission" })) {
      for (const [index, { targetRef, default: conf }] of (isShadow(policy)
        ? []
        : (policy.spec.from ?? [])
      ).entries()) {
        for (const [key, value] of Object.entries(wantedTags(targetRef))) {
          const message = `needs the tag ${quoted(key)} in callers' certificates, which the CA's name constraints forbid; use rules with spiffeID, or a CA that permits the URI host ${quoted(key.split("/")[0])}`;
          const path = ["from", index, "targetRef"];
          const entry = {
            finding: {
              severity: "error" as const,
              code: "no-certificate",
              resource: resourceKey(policy),
              path,
              message,
            },
            denies: (conf as { action?: string } | undefined)?.action === "Deny",
          };
          append(entries, tagUri(key, value), entry);
        }
      }
    }
    return entries;
  };
  return scope.cached("permissions-by-tag", compute);
}

export function credentialsOf(scope: Scope, dataplane: Dataplane): Credentials {
  const identity = scope.get("identities", dataplane.name);
  const issuer = identity && issuerOf(scope, identity);
  if (!identity || !issuer) return { identity, findings: [] };
  const findings: Finding[] = identity.inheritsPermissive
    ? [{ severity: "warning", code: "plaintext", resource: issuer.source, message: INHERITED_MODE }]
    : [];
  const unable = (resource: string, fault: string | undefined, code: Unavailable["code"] = "no-certificate") => {
    const outcome = "no certificate can be issued, so strict inbounds are closed and strict services cannot be called";
    if (fault !== undefined) findings.push({ ...faultFinding({ fault, code }, outcome), resource });
    return { identity, findings };
  };
  if (identity.fault !== undefined) return unable(resourceKey(dataplane), identity.fault);
  const authority = authorityOf(scope, issuer.name);
  if ("fault" in authority) return unable(issuer.source, authority.fault, authority.code);
  if (issuer.trusted && !standingOf(scope, issuer).anchored)
    return unable(
      issuer.source,
      "the CA is an intermediate; put its root's certificate after its own, or in a MeshTrust",
    );
  if (trustDomains(scope).length === 0)
    return unable(
      issuer.source,
      `there is no MeshTrust; add one for ${issuer.trustDomain}, or set meshTrustCreation to Enabled`,
      "not-found",
    );

  // A single URI that the CA may not sign would make the whole certificate invalid.
  const isPermitted = (uri: string) => permitsUri(authority.constraints, uri);
  if (!isPermitted(`spiffe://${issuer.trustDomain}`))
    return unable(
      issuer.source,
      `the CA's name constraints forbid the trust domain ${quoted(issuer.trustDomain)}; use a CA that permits it`,
    );
  const unmet = identity.uris.flatMap((uri) => (isPermitted(uri) ? [] : (entriesByTag(scope).get(uri) ?? [])));
  findings.push(...unmet.map(({ finding }) => finding));
  const deny = unmet.find(({ denies }) => denies);
  if (deny)
    return unable(
      resourceKey(dataplane),
      `without the tags that the CA forbids, it would escape a Deny of ${deny.finding.resource}; mend that entry`,
    );
  const permitted = identity.uris.filter(isPermitted);
  const uris = [...permitted, summaryUri(issuer.trustDomain, permitted)];
  return {
    identity,
    certificate: { role: "certificate", dataplane: dataplane.name, issuer, uris },
    findings: [...findings, ...trustFindings(scope)],
  };
}
