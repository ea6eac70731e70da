// How workloads get their identities: `Mesh.mtls`, or MeshIdentity with MeshTrust.
import { z } from "zod";
import { isObject } from "../../util/plain.ts";
import { quoted } from "../diagnostic.ts";
import { duration, flag, labels, nonEmptyText, seconds, unsupported } from "../fields.ts";
import { LABELS, SYSTEM_NAMESPACE, type Kind } from "../resource.ts";
import { templateField } from "../template.ts";
import { ALWAYS, dataSource } from "./tls.ts";

const HOURS: Record<string, number> = { d: 24, w: 7 * 24, y: 365 * 24 };
// A certificate's times are whole seconds, and it must outlive its own replacement.
const SHORTEST_LIFETIME = 4;

/** In seconds. Kuma also counts these in days, weeks and years. */
const lifetime = z
  .preprocess(
    (value) =>
      typeof value === "string"
        ? value.replaceAll(/(\d+)([dwy])/g, (_, count, unit) => `${Number(count) * (HOURS[unit] ?? 0)}h`)
        : value,
    duration,
  )
  .transform(seconds)
  .refine((value) => value >= SHORTEST_LIFETIME, `is too short; write "${SHORTEST_LIFETIME}s" or more`);

const requestTimeout = unsupported(z.unknown(), "certificates are issued in process, with no request").optional();
const rsaBits = z.int().min(2048).max(8192).optional();

const backend = z
  .object({
    name: z.string().regex(/^[\w.-]{1,100}$/, 'is not a valid name; use letters, digits, "-", "_" and "."'),
    type: z.enum(["builtin", "provided"]),
    mode: z.enum(["STRICT", "PERMISSIVE"]).default("STRICT"),
    dpCert: z.object({ rotation: z.object({ expiration: lifetime.optional() }).optional(), requestTimeout }).optional(),
    rootChain: z.object({ requestTimeout }).optional(),
    conf: z
      .object({
        caCert: z.object({ RSAbits: rsaBits, rsaBits, expiration: lifetime.optional() }).optional(),
        cert: dataSource.optional(),
        key: dataSource.optional(),
      })
      .default({}),
  })
  .superRefine(({ type, conf }, context) => {
    for (const field of ["cert", "key"] as const) {
      if ((type === "provided") === (conf[field] !== undefined)) continue;
      context.addIssue({
        code: "custom",
        path: ["conf", field],
        message:
          type === "provided"
            ? "is missing; a provided CA needs it"
            : "is for a provided CA; remove it, or change the type",
      });
    }
  });

export const meshMtls = z
  .object({
    enabledBackend: z.string().optional(),
    skipValidation: flag.optional(),
    backends: z.array(backend).max(8).default([]),
  })
  .superRefine(({ enabledBackend, backends }, context) => {
    const names = backends.map(({ name }) => name);
    if (new Set(names).size < names.length)
      context.addIssue({ code: "custom", path: ["backends"], message: "has two of one name; rename one" });
    if (enabledBackend && !names.includes(enabledBackend))
      context.addIssue({
        code: "custom",
        path: ["enabledBackend"],
        message: `${quoted(enabledBackend)} is not among the backends; add it, or name one that is`,
      });
  });

const bundled = z
  .object({
    autogenerate: z.object({ enabled: flag.optional() }).optional(),
    ca: z.object({ certificate: dataSource, privateKey: dataSource }).optional(),
    certificateParameters: z.object({ expiry: lifetime.optional() }).optional(),
    insecureAllowSelfSigned: flag.optional(),
    meshTrustCreation: z.enum(["Enabled", "Disabled"]).optional(),
  })
  .superRefine(({ autogenerate, ca }, context) => {
    if ((autogenerate?.enabled === true) !== (ca !== undefined)) return;
    context.addIssue({
      code: "custom",
      path: ["ca"],
      message: ca ? "cannot go with autogenerate; keep one of them" : "is missing; add it, or set autogenerate.enabled",
    });
  }, ALWAYS);

/** What is inside a `ca` that should not be there at all is beside the point. */
const withoutStrayCa = (value: unknown) =>
  isObject(value) && isObject(value.autogenerate) && value.autogenerate.enabled === true && value.ca
    ? { ...value, ca: { certificate: { inlineString: "" }, privateKey: { inlineString: "" } } }
    : value;

const meshIdentity = z.object({
  selector: z.object({ dataplane: z.object({ matchLabels: labels.optional() }).optional() }).optional(),
  spiffeID: z
    .object({
      trustDomain: templateField(["Mesh", "Zone"]).optional(),
      path: templateField(["Mesh", "Zone", "Namespace", "ServiceAccount", "Workload"]).optional(),
    })
    .optional(),
  provider: z
    .object({
      type: unsupported(z.enum(["Bundled", "Spire", "Extension"]), "only the Bundled provider is supported", {
        guardsTraffic: true,
        when: (type) => type !== "Bundled",
      }),
      bundled: z.preprocess(withoutStrayCa, bundled).optional(),
      spire: z.object({ agent: z.object({ timeout: duration.optional() }).optional() }).optional(),
      extension: z.object({ name: z.string(), config: z.unknown().optional() }).optional(),
    })
    .refine(({ type, bundled: given }) => type !== "Bundled" || given, {
      path: ["bundled"],
      error: "is missing; type Bundled needs it",
    })
    .optional(),
});

/** As in Kuma, only the armour. One that turns out to be damaged is left out of the trust, and reported. */
const holdsCertificate = (pem: string) => pem.includes("-----BEGIN CERTIFICATE-----") && !pem.includes("PRIVATE KEY");

export const isTrustDomain = (value: string): boolean => /^[a-z\d._-]{1,255}$/.test(value);

const meshTrust = z.object({
  trustDomain: z
    .string()
    .refine(isTrustDomain, 'is not a trust domain; use lower-case letters, digits, ".", "-" and "_"'),
  caBundles: z
    .array(
      z.object({
        type: z.enum(["Pem"]),
        pem: z.object({
          value: nonEmptyText.refine(
            holdsCertificate,
            "is not a PEM certificate; give the CA's certificate, and never its key",
          ),
        }),
      }),
    )
    .min(1),
  origin: z.object({ kri: z.string().optional() }).optional(),
});

/** These decide whom the whole mesh believes, which is not for a tenant's namespace to say. */
const onlyInSystemNamespace: Kind["kubernetesLabels"] = (_, meta) =>
  (meta.labels[LABELS.namespace] ?? SYSTEM_NAMESPACE) === SYSTEM_NAMESPACE
    ? { labels: {} }
    : {
        finding: {
          severity: "error",
          code: "invalid",
          path: ["metadata", "namespace"],
          inDocument: true,
          message: `is not ${SYSTEM_NAMESPACE}; move the resource there`,
        },
      };

export type MeshIdentitySpec = z.output<typeof meshIdentity>;

export const MESH_IDENTITY: Kind<MeshIdentitySpec> = {
  name: "MeshIdentity",
  schema: meshIdentity,
  guardsTraffic: true,
  kubernetesLabels: onlyInSystemNamespace,
};
export const MESH_TRUST: Kind<z.output<typeof meshTrust>> = {
  name: "MeshTrust",
  schema: meshTrust,
  kubernetesLabels: onlyInSystemNamespace,
};

const keyPair = z.object({ certificate: z.string(), key: z.string() });
export type KeyPair = z.output<typeof keyPair>;

/** A CA that the control plane made, under its issuer's name. Only the control plane writes it. */
export const AUTHORITY: Kind<KeyPair> = { name: "Authority", schema: keyPair };

/** A Dataplane's proxy has accepted its certificate and TLS listeners, for this identity. Only the control plane writes it. */
export const TLS_READY: Kind<{ identity: string }> = { name: "TlsReady", schema: z.object({ identity: z.string() }) };
