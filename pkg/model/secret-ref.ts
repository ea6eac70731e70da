// How a policy names a Secret.
import { z } from "zod";
import { holdsKey } from "../envoy/redact.ts";
import { isObject, withReplaced } from "../util/plain.ts";
import { marked } from "./fields.ts";
import { LABELS, SYSTEM_NAMESPACE, type Meta } from "./resource.ts";

/** What `field.secretRef` parses to, for `useSecret` and `useSecretData`. It holds none of the Secret's data. */
export interface SecretRef {
  readonly $secret: string;
  /** The only namespace in which to look. It is never absent, so that a merge replaces both fields together. */
  readonly $namespace: string | null;
}

export const isSecretRef = (value: unknown): value is SecretRef =>
  isObject(value) && typeof value.$secret === "string" && "$namespace" in value;

// The value is not quoted, since it may be the secret itself.
const NOT_A_NAME = "is not the name of a Secret; put the data in a Secret, and write its name here";

const name = z
  .string({ error: NOT_A_NAME })
  .refine((value) => /^[a-z\d][\w.-]{0,252}$/i.test(value) && !holdsKey(value), NOT_A_NAME);

/** The name of a Secret in the policy's mesh, written as `keys` or as `{ name: keys }`. */
export const secretRef: z.ZodType<SecretRef, string | { kind?: "Secret" | undefined; name: string }> = marked(
  z
    .union([name, z.object({ kind: z.literal("Secret").optional(), name })], {
      error: ({ input }) => (input === undefined ? undefined : NOT_A_NAME),
    })
    .transform((written) => ({ $secret: typeof written === "string" ? written : written.name, $namespace: null })),
  { type: "secret" },
);

/**
 * The spec, in which a tenant's references can mean only the Secrets of that tenant's Kubernetes namespace.
 * The parsed spec is searched, and not the schema, so that no union or transform of a plugin's can hide a reference.
 */
export function withSecretsConfined<Spec>(spec: Spec, { labels }: Pick<Meta, "labels">): Spec {
  const $namespace = labels[LABELS.namespace];
  if ($namespace === undefined || $namespace === SYSTEM_NAMESPACE) return spec;
  return withReplaced(spec, (each) => (isSecretRef(each) ? { ...each, $namespace } : undefined));
}
