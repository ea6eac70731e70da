import { z } from "zod";
import { flag, unsupported } from "../fields.ts";
import type { Kind } from "../resource.ts";
import { meshMtls } from "./identity.ts";

const anything = z.looseObject({});
const isOn = (value: boolean) => value;

const schema = z.object({
  skipCreatingInitialPolicies: z.array(z.string()).optional(),
  // Both dialects are always on, so every mode is met.
  meshServices: z
    .object({
      mode: z.union([z.enum(["Disabled", "Everywhere", "ReachableBackends", "Exclusive"]), z.int()]).optional(),
    })
    .optional(),
  mtls: meshMtls.optional(),
  constraints: unsupported(anything, "membership constraints are not supported", { guardsTraffic: true }).optional(),
  logging: unsupported(anything, "logging backends on a Mesh are not supported").optional(),
  tracing: unsupported(anything, "tracing backends on a Mesh are not supported").optional(),
  metrics: unsupported(anything, "metrics backends need kuma-dp").optional(),
  networking: z
    .object({
      outbound: z.object({ passthrough: flag.optional() }).optional(),
    })
    .optional(),
  routing: z
    .object({
      localityAwareLoadBalancing: unsupported(flag, "balancing between Kuma zones is not supported", {
        when: isOn,
      }).optional(),
      zoneEgress: unsupported(flag, "zone egress is not supported", { when: isOn }).optional(),
      defaultForbidMeshExternalServiceAccess: unsupported(flag, "forbidding external services needs a zone egress", {
        guardsTraffic: true,
        when: isOn,
      }).optional(),
    })
    .optional(),
});

type MeshSpec = z.output<typeof schema>;

export const MESH: Kind<MeshSpec> = { name: "Mesh", schema, flat: true, guardsTraffic: true };
