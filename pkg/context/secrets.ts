// Which Secret a policy's reference means, and whether the policy may have it.
import { quoted, type Finding } from "../model/diagnostic.ts";
import { MESH_IDENTITY } from "../model/kinds/identity.ts";
import { MESH } from "../model/kinds/mesh.ts";
import { SECRET } from "../model/kinds/tls.ts";
import { LABELS, resourceKey, SYSTEM_NAMESPACE, type Resource } from "../model/resource.ts";
import { secretRef, withSecretsConfined, type SecretRef } from "../model/secret-ref.ts";
import { resourceOf, resourcesOf, type Reader } from "./state.ts";

// Kubernetes' limit, and a quarter of what gRPC takes in one message.
const SECRET_BYTES_AT_MOST = 2 ** 20;

type Secret = Resource<{ data: string }>;

/** The resource names that a name can mean when it is written outside any tenant's namespace, the likeliest first. */
const meanings = (name: string) => [name, `${name}.${SYSTEM_NAMESPACE}`];

export function secretNamed(reader: Reader, name: string, namespace: string | null = null): Secret | undefined {
  if (namespace === null) return meanings(name).flatMap((each) => resourceOf(reader, SECRET, each) ?? [])[0];
  const secret = resourceOf(reader, SECRET, `${name}.${namespace}`);
  // One from outside Kubernetes may merely have a name that ends like this.
  return secret?.labels[LABELS.namespace] === namespace ? secret : undefined;
}

/** The Secret in which Kuma keeps a part of a built-in CA. */
export const builtInCaSecret = (mesh: string, backend: string, part: "cert" | "key"): string =>
  `${mesh}.ca-builtin-${part}-${backend}`;

/** A CA that is not enabled counts too, since it may be next. */
export function holdsCaPart(reader: Reader, name: string, part: "cert" | "key"): boolean {
  const sources = [
    ...(resourceOf(reader, MESH, reader.mesh)?.spec.mtls?.backends ?? []).map(
      (backend) => backend.conf[part] ?? { secret: builtInCaSecret(reader.mesh, backend.name, part) },
    ),
    ...resourcesOf(reader, MESH_IDENTITY).map(
      ({ spec }) => spec.provider?.bundled?.ca?.[part === "key" ? "privateKey" : "certificate"],
    ),
  ];
  return sources.some((each) => each && "secret" in each && meanings(each.secret).includes(name));
}

/** Why no policy may send the Secret to a proxy, with the fix. */
export function secretRefusal(reader: Reader, secret: Secret): string | undefined {
  const [subject, size] = [`the Secret ${quoted(secret.name)}`, Buffer.byteLength(secret.spec.data, "base64")];
  if (holdsCaPart(reader, secret.name, "key"))
    return `${subject} is the key of a CA, which no proxy is sent; name another`;
  if (size === 0) return `${subject} is empty; give it data`;
  return size > SECRET_BYTES_AT_MOST ? `${subject} is over 1 MiB; make it smaller` : undefined;
}

type ResolvedSecret = { readonly name: string } | { readonly code: "not-found" | "invalid"; readonly fault: string };

/** It holds no data, and so stays equal when the Secret is rotated. */
export function resolvedSecret(reader: Reader, { $secret: name, $namespace: namespace }: SecretRef): ResolvedSecret {
  const secret = secretNamed(reader, name, namespace);
  if (!secret) {
    const place = namespace === null ? "" : ` in the namespace ${quoted(namespace)}`;
    return { code: "not-found", fault: `there is no Secret ${quoted(name)}${place}; add it, or correct the name` };
  }
  const fault = secretRefusal(reader, secret);
  return fault === undefined ? { name: secret.name } : { code: "invalid", fault };
}

/** Warnings for the references in a resource that no hook could use. They show even while no proxy is connected. */
export function secretFindings(reader: Reader, resource: Resource): Finding[] {
  return resource.uses.flatMap(({ type, path, value }) => {
    const ref = type === "secret" ? secretRef.safeParse(value).data : undefined;
    const resolved = ref && resolvedSecret(reader, withSecretsConfined(ref, resource));
    if (!resolved || "name" in resolved) return [];
    return { severity: "warning", code: resolved.code, path, message: resolved.fault, resource: resourceKey(resource) };
  });
}
