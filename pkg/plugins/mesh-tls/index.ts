import { definePolicy, field, z } from "../../policy/index.ts";

const CIPHERS = ["ECDSA", "RSA"].flatMap((key) =>
  ["AES128-GCM-SHA256", "AES256-GCM-SHA384", "CHACHA20-POLY1305"].map((cipher) => `ECDHE-${key}-${cipher}`),
);

// The host applies these settings itself, since both ends of a connection depend on them.
export default definePolicy({
  kind: "MeshTLS",
  shortName: "mtls",
  guardsTraffic: true,
  conf: z.object({
    mode: z.enum(["Permissive", "Strict"]).optional(),
    tlsVersion: field.meshWide(field.tlsVersions).optional(),
    tlsCiphers: field
      .meshWide(
        z
          .array(z.string())
          .refine(
            (names) => names.every((name) => CIPHERS.includes(name)),
            `has a cipher that is not known; choose from ${CIPHERS.join(", ")}`,
          ),
      )
      .optional(),
  }),
  inbound: {
    listener(_, { inbound, warn }) {
      if (inbound.tls === "off")
        warn("has no effect on a Dataplane with no identity; turn on mtls in the Mesh, or add a MeshIdentity");
    },
  },
});
