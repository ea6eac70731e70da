// The Secrets that policies name. A hook never has the data: it gets a name to ask SDS for, or else a placeholder
// that is filled in as the finished resource is encoded.
import { isDeepStrictEqual } from "node:util";
import { resolvedSecret, secretRefusal } from "../../context/secrets.ts";
import { resourceOf } from "../../context/state.ts";
import { encodedResource, type EncodedResource } from "../../envoy/resource.ts";
import type { ResourceType, ResourceTypes } from "../../envoy/types.ts";
import { SECRET } from "../../model/kinds/tls.ts";
import { isSecretRef } from "../../model/secret-ref.ts";
import { withReplaced } from "../../util/plain.ts";
import type { ResourceBuilder } from "../resources/builder.ts";
import type { Scope } from "../scope.ts";

/** A policy names a Secret that is missing, or that it may not have. */
export class SecretUnavailable extends Error {
  readonly code: string;

  constructor({ fault, code }: { fault: string; code: string }) {
    super(fault);
    this.code = code;
  }
}

/** The name of the Secret that a hook asked for. Throws `SecretUnavailable`, unless it is `assumed` to be there. */
export function usableSecret(scope: Scope, ref: unknown, assumed: boolean): string {
  if (!isSecretRef(ref)) throw new TypeError("useSecret and useSecretData take the value of a field.secretRef");
  if (assumed) return ref.$secret;
  const key = `secret ${JSON.stringify([ref.$secret, ref.$namespace])}`;
  const resolved = scope.cached(key, () => resolvedSecret(scope, ref), isDeepStrictEqual);
  if ("fault" in resolved) throw new SecretUnavailable(resolved);
  return resolved.name;
}

export const placeholderOf = (secret: string): { inlineString: string } => ({ inlineString: `[Secret ${secret}]` });

/** Those of the Secrets whose placeholders are somewhere in the JSON text. */
export const secretsIn = (text: string, secrets: Iterable<string>): string[] =>
  [...secrets].filter((each) => text.includes(placeholderOf(each).inlineString)).toSorted();

export function genericSecretBuilder(secret: string): ResourceBuilder<"secrets"> & { name: string } {
  const name = `secret:${secret}`;
  const make = () => ({ name, genericSecret: { secret: placeholderOf(secret) } });
  return { key: `secret ${name}`, type: "secrets", name, secrets: [secret], make };
}

/** It is checked again, since a last good version of some resource may still refer to a Secret that has gone. */
function dataOf(scope: Scope, name: string): string {
  const secret = resourceOf(scope, SECRET, name);
  return secret && secretRefusal(scope, secret) === undefined ? secret.spec.data : "";
}

/** Only the placeholders of these Secrets are filled in, so any other that a user writes in a patch stays as it is. */
export function encodedWithSecrets<Type extends ResourceType>(
  scope: Scope,
  type: Type,
  draft: ResourceTypes[Type],
  secrets: readonly string[],
): EncodedResource {
  const { codec } = scope.environment;
  const shown = encodedResource(codec, type, draft);
  if (secrets.length === 0) return shown;
  const data = new Set<string>();
  const filled = withReplaced(draft, (object) => {
    const secret = secrets.find((each) => isDeepStrictEqual({ ...object }, placeholderOf(each)));
    if (secret === undefined) return undefined;
    const inlineBytes = dataOf(scope, secret);
    data.add(inlineBytes);
    return { inlineBytes };
  });
  // Anyone could guess a placeholder that was served as a password.
  if (secretsIn(JSON.stringify(filled), secrets).length > 0)
    throw new TypeError("what useSecretData returns must go, unchanged, in a field that takes a DataSource");
  return data.size === 0
    ? shown
    : { ...encodedResource(codec, type, filled), confidential: { data: [...data], shown } };
}
