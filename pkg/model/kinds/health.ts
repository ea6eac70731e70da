import { z } from "zod";
import type { Duration } from "../../envoy/types.ts";
import { isObject } from "../../util/plain.ts";
import type { Finding } from "../diagnostic.ts";
import { count, duration, seconds } from "../fields.ts";
import type { Kind } from "../resource.ts";
import { validated } from "../validate.ts";

export const EVERY_INBOUND = "*";

/**
 * The inbounds of a Dataplane that are not ready, each as `<port>/<transport>`. Only the control plane writes it.
 * It is apart from the Dataplane, so that a change of health reaches the endpoints and nothing else.
 */
export const HEALTH: Kind<{ failing: string[] }> = {
  name: "DataplaneHealth",
  schema: z.object({ failing: z.array(z.string()) }),
};

/** Kuma's schema has these as protobuf's two fields, and its documentation as text. */
const probeTime = z
  .union([duration, z.object({ seconds: count.default(0), nanos: count.default(0) })], {
    error: 'is not a time; write one such as "1s"',
  })
  .transform((value): Duration => (typeof value === "string" ? value : `${value.seconds + value.nanos / 1e9}s`))
  .refine((value) => seconds(value) >= 0.01 && seconds(value) <= 3600, 'is out of range; write "10ms" to "1h"');

const serviceProbe = z.object({
  interval: probeTime.default("1s"),
  timeout: probeTime.default("2s"),
  healthyThreshold: count.min(1).default(1),
  unhealthyThreshold: count.min(1).default(1),
  tcp: z.object({}).optional(),
});

export type ServiceProbe = z.output<typeof serviceProbe>;

/** One with a bad value has the defaults. */
export const probeOf = (written: object): ServiceProbe =>
  serviceProbe.safeParse(written).data ?? serviceProbe.parse({});

/** Only warnings, since a Dataplane that is already stored may have anything in a probe, and must still load. */
export function probeFindings(dataplane: unknown): Finding[] {
  const inbounds: unknown = isObject(dataplane) && isObject(dataplane.networking) && dataplane.networking.inbound;
  return (Array.isArray(inbounds) ? inbounds : []).flatMap((inbound: unknown, index) =>
    isObject(inbound) && isObject(inbound.serviceProbe)
      ? validated(serviceProbe, inbound.serviceProbe).findings.map((finding): Finding => ({
          ...finding,
          severity: "warning",
          path: ["networking", "inbound", index, "serviceProbe", ...(finding.path ?? [])],
        }))
      : [],
  );
}
