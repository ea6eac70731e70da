// Keys, certificates and TLS settings as users write them. No message here quotes a value, since it may be a key.
import { z } from "zod";
import { holdsKey, REDACTED, REDACTED_BYTES } from "../../envoy/redact.ts";
import { isObject } from "../../util/plain.ts";
import type { Finding } from "../diagnostic.ts";
import { flag, host, nonEmptyText, text } from "../fields.ts";
import type { Kind } from "../resource.ts";

/** Where some PEM text is. */
export type DataSource =
  | { readonly inline: string }
  | { readonly secret: string }
  | { readonly file: string }
  | { readonly variable: string };

/** For a refinement that must report even when a field beside it is invalid. */
export const ALWAYS = { when: ({ value }: { value: unknown }) => isObject(value) };

const base64 = z.string({ error: "is not text; write the data in base64" }).transform((value, context) => {
  const compact = value.replaceAll(/\s/g, "");
  if (!/^[A-Za-z\d+/]*={0,2}$/.test(compact))
    context.addIssue("is not base64; encode the file, as with `base64 -w0 FILE`");
  return Buffer.from(compact, "base64").toString("base64");
});

const base64Text = base64.transform((value) => Buffer.from(value, "base64").toString());

const TYPED_FIELDS = { File: "file", Secret: "secretRef", EnvVar: "envVar", InsecureInline: "insecureInline" } as const;

/** Both of Kuma's forms: `{secret: name}` and the like, or `{type: Secret, secretRef: {name}}`. */
export const dataSource = z
  .object(
    {
      type: z.enum(["File", "Secret", "EnvVar", "InsecureInline"]).optional(),
      secretRef: z.object({ kind: z.literal("Secret").optional(), name: nonEmptyText }).optional(),
      envVar: z.object({ name: nonEmptyText }).optional(),
      insecureInline: z.object({ value: text }, { error: "is not a mapping; put the text under value" }).optional(),
      file: z.union([z.string().min(1), z.object({ path: z.string().min(1) })]).optional(),
      secret: nonEmptyText.optional(),
      inline: base64Text.optional(),
      inlineString: text.optional(),
    },
    { error: "is not a data source; write one such as { secret: NAME } or { inlineString: PEM }" },
  )
  .transform(({ type, ...fields }, context): DataSource => {
    const {
      secretRef,
      envVar,
      insecureInline,
      file,
      secret = secretRef?.name,
      inlineString,
      inline = inlineString ?? insecureInline?.value,
    } = fields;
    if (type && fields[TYPED_FIELDS[type]] === undefined)
      context.addIssue({ code: "custom", path: [TYPED_FIELDS[type]], message: `is missing; type ${type} needs it` });
    else if (Object.keys(fields).length !== 1)
      context.addIssue("needs exactly one source; set one of secret, inline, inlineString and file");
    const path = typeof file === "string" ? file : file?.path;
    const name = secret ?? path ?? envVar?.name ?? "";
    if (holdsKey(name) || name.includes("-----BEGIN"))
      context.addIssue({
        code: "custom",
        path: Object.keys(fields).slice(0, 1),
        message:
          "is a key or a certificate, not the name of one; put PEM text under inlineString, or base64 under inline",
      });
    // Otherwise applying a resource that was read back would replace its key with the marker.
    if (inline === REDACTED)
      context.addIssue(`holds ${REDACTED}, which is shown in place of a key; write the key itself`);
    if (secret !== undefined) return { secret };
    if (path !== undefined) return { file: path };
    return envVar ? { variable: envVar.name } : { inline: inline ?? "" };
  });

const VERSIONS = ["TLSAuto", "TLS10", "TLS11", "TLS12", "TLS13"] as const;

export const tlsVersions = z
  .object({ min: z.enum(VERSIONS).default("TLSAuto"), max: z.enum(VERSIONS).default("TLSAuto") })
  .refine(({ min, max }) => max === "TLSAuto" || VERSIONS.indexOf(min) <= VERSIONS.indexOf(max), {
    path: ["min"],
    error: "is above max; lower it",
  });

export type TlsVersions = z.output<typeof tlsVersions>;

function needBoth(
  { clientCert, clientKey }: { clientCert?: unknown; clientKey?: unknown },
  context: z.RefinementCtx,
): void {
  if (Boolean(clientCert) === Boolean(clientKey)) return;
  context.addIssue({
    code: "custom",
    path: [clientCert ? "clientKey" : "clientCert"],
    message: "is missing; a client certificate and its key go together",
  });
}

const credentials = {
  caCert: dataSource.optional(),
  clientCert: dataSource.optional(),
  clientKey: dataSource.optional(),
  serverName: host.optional(),
};

const verification = z
  .object({
    ...credentials,
    mode: z.enum(["SkipSAN", "SkipCA", "Secured", "SkipAll"]).default("Secured"),
    subjectAltNames: z
      .array(z.object({ type: z.enum(["Exact", "Prefix"]).default("Exact"), value: nonEmptyText }))
      .optional(),
  })
  .superRefine(needBoth, ALWAYS);

/** A MeshExternalService's. */
export const externalTls = z.object({
  enabled: flag.default(false),
  allowRenegotiation: flag.default(false),
  version: tlsVersions.optional(),
  verification: verification.optional(),
});

export type ExternalTls = z.output<typeof externalTls>;

/** An ExternalService's, brought to the same form. */
export const legacyExternalTls = z
  .object({
    ...credentials,
    enabled: flag.default(false),
    allowRenegotiation: flag.default(false),
    skipHostnameVerification: flag.optional(),
  })
  .superRefine(needBoth, ALWAYS)
  .transform(({ enabled, allowRenegotiation, skipHostnameVerification, ...rest }): ExternalTls => ({
    enabled,
    allowRenegotiation,
    verification: { ...rest, mode: skipHostnameVerification ? "SkipSAN" : "Secured" },
  }));

const withoutCa = z.object({
  networking: z.object({ tls: z.object({ enabled: z.literal(true), caCert: z.null().optional() }) }),
});

/** Kuma does not verify the server of an ExternalService that has no `caCert`, so one that works there may fail here. */
export function publicRootsFindings(externalService: unknown): Finding[] {
  if (!withoutCa.safeParse(externalService).success) return [];
  const message =
    "has no caCert, so the server must have a public CA's certificate, although Kuma would accept any; if its CA is private, add caCert";
  return [{ severity: "warning", code: "public-ca", path: ["networking", "tls"], message }];
}

const secretData = base64.refine(
  (data) => data !== REDACTED_BYTES,
  `is ${REDACTED} in base64, which is shown in place of a Secret's data; write the data itself`,
);

/** The type of the Kubernetes Secrets in which Kuma keeps its own. */
export const KUMA_SECRET_TYPE = "system.kuma.io/secret";

/** The data stays in base64, since it need not be text. */
export const SECRET: Kind<{ data: string }> = { name: "Secret", schema: z.object({ data: secretData }), flat: true };
