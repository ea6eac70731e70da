// @ts-check
import { owningTeam, ownerKind } from "meshloom-plugin-service-owners";
import { definePolicy, field, headersToAdd, z } from "meshloom/plugin";

/** Tells a caller which team answers for the service that it called. */
const ownerHeader = definePolicy({
  kind: "MeshOwnerHeader",
  conf: z.object({ header: field.httpOnly(field.changeableHeaderName) }),
  outbound: {
    virtualHost(host, { conf, destination, mesh }) {
      const added = headersToAdd({ set: [{ name: conf.header, value: mesh.fact(owningTeam, destination.name) }] });
      host.responseHeadersToAdd = [...(host.responseHeadersToAdd ?? []), ...added];
    },
  },
});

// The kind is listed so that this package also works without the other's policy.
export default [ownerKind, ownerHeader];
