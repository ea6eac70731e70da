// TLS to services outside the mesh.
import { isIP } from "node:net";
import { rootCertificates } from "node:tls";
import { resourceOf } from "../../context/state.ts";
import type { Endpoint } from "../../context/types.ts";
import { typed } from "../../envoy/builders.ts";
import type { Message } from "../../envoy/types.ts";
import { certificatesIn, checkedPair, keyPem, pemOf } from "../../identity/certificates.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { EXTERNAL_SERVICE, MESH_EXTERNAL_SERVICE } from "../../model/kinds/services.ts";
import type { ExternalTls } from "../../model/kinds/tls.ts";
import type { Protocol } from "../../model/protocol.ts";
import type { Scope } from "../scope.ts";
import type { ResourceBuilder } from "./builder.ts";
import { TLS_SOCKET, tlsParameters, type TransportSocket } from "./mutual-tls.ts";
import { certificateSecret, dataOf, faultFinding, orFault, sdsSource, secretBuilder } from "./secrets.ts";

type SanMatcher = Message<"envoy.extensions.transport_sockets.tls.v3.SubjectAltNameMatcher">;

const PUBLIC_ROOTS = "public_roots";

/** The TLS settings of the resource that an endpoint comes from, if it has TLS on. */
export function externalTlsOf(scope: Scope, source: string): ExternalTls | undefined {
  const [kind, , name = ""] = source.split("/");
  const tls =
    kind === MESH_EXTERNAL_SERVICE.name
      ? resourceOf(scope, MESH_EXTERNAL_SERVICE, name)?.spec.tls
      : kind === EXTERNAL_SERVICE.name
        ? resourceOf(scope, EXTERNAL_SERVICE, name)?.spec.networking.tls
        : undefined;
  return tls?.enabled ? tls : undefined;
}

/** A resource's CA and client certificate, checked, so that Envoy is never sent one that it would reject. */
function material(scope: Scope, source: string) {
  const load = () => {
    const { caCert, clientCert, clientKey } = externalTlsOf(scope, source)?.verification ?? {};
    const pair =
      clientCert && clientKey && checkedPair({ certificate: dataOf(scope, clientCert), key: dataOf(scope, clientKey) });
    return {
      ca: caCert && pemOf(certificatesIn(dataOf(scope, caCert))),
      client: pair && {
        certificate: pemOf(pair.certificates),
        key: keyPem(pair.key),
      },
    };
  };
  return scope.cached(`external-tls ${source}`, () => orFault(load));
}

/** Why the resource's endpoints cannot be called, if they cannot. */
export function externalTlsFinding(scope: Scope, source: string): Finding | undefined {
  const loaded = material(scope, source);
  if (!("fault" in loaded)) return undefined;
  return {
    ...faultFinding(loaded, "the service is not called until its TLS can be set up"),
    resource: source,
    path: source.startsWith("Mesh") ? ["tls"] : ["networking", "tls"],
  };
}

const secretName = (source: string, part: "ca" | "client") => `external:${source.replace(/\/.*\//, ":")}:${part}`;

/** The builders for those of the names that are external services' secrets. */
export function externalSecrets(scope: Scope, names: readonly string[]): ResourceBuilder[] {
  return names.flatMap((name) => {
    if (name === PUBLIC_ROOTS)
      return secretBuilder(name, () => ({
        name,
        validationContext: { trustedCa: { inlineString: rootCertificates.join("\n") } },
      }));
    const [prefix, kind, resource, part] = name.split(":");
    if (prefix !== "external") return [];
    return secretBuilder(name, () => {
      const loaded = material(scope, `${kind}/${scope.mesh}/${resource}`);
      if ("fault" in loaded) return { name };
      return part === "client" && loaded.client
        ? certificateSecret(name, loaded.client)
        : { name, validationContext: { trustedCa: { inlineString: loaded.ca ?? "" } } };
    });
  });
}

function sanMatchers(
  { subjectAltNames = [], serverName }: NonNullable<ExternalTls["verification"]>,
  { address }: Endpoint,
): SanMatcher[] {
  const wanted = subjectAltNames.length > 0 ? subjectAltNames : [{ type: "Exact", value: serverName ?? address }];
  return wanted.map(({ type, value }) => ({
    sanType: value.includes("://") ? "URI" : isIP(value) ? "IP_ADDRESS" : "DNS",
    matcher: type === "Prefix" ? { prefix: value } : { exact: value },
  }));
}

export function externalSocket(
  endpoint: Endpoint,
  { allowRenegotiation, version, verification = { mode: "Secured" } }: ExternalTls,
  protocol: Protocol,
): TransportSocket {
  const { mode, caCert, clientCert, serverName = endpoint.address } = verification;
  // Envoy checks a name only as part of checking the chain, so SkipCA gets the stricter treatment, not none.
  const combinedValidationContext = {
    defaultValidationContext: {
      matchTypedSubjectAltNames: mode === "SkipSAN" ? [] : sanMatchers(verification, endpoint),
    },
    validationContextSdsSecretConfig: sdsSource(caCert ? secretName(endpoint.source, "ca") : PUBLIC_ROOTS),
  };
  return {
    name: TLS_SOCKET,
    typedConfig: typed("envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext", {
      allowRenegotiation,
      sni: isIP(serverName) ? undefined : serverName.replace(/\.$/, ""),
      commonTlsContext: {
        tlsParams: tlsParameters(version),
        alpnProtocols: protocol === "http2" || protocol === "grpc" ? ["h2"] : [],
        tlsCertificateSdsSecretConfigs: clientCert ? [sdsSource(secretName(endpoint.source, "client"))] : [],
        ...(mode !== "SkipAll" && { combinedValidationContext }),
      },
    }),
  };
}
