// @ts-check
import { defineFact, defineKind, definePolicy, z } from "meshloom/plugin";

/** It has the name of its service. */
export const ownerKind = defineKind({
  kind: "ServiceOwner",
  spec: z.object({ team: z.string().regex(/^[\w-]+$/), pager: z.string().optional() }),
});

export const owningTeam = defineFact({
  name: "owningTeam",
  compute: (mesh, /** @type {string} */ service) => mesh.resource(ownerKind, service)?.spec.team ?? "unowned",
});

/** Gives each route statistics under the name of the team that it leads to. */
const teamStats = definePolicy({
  kind: "MeshTeamStats",
  conf: z.object({}),
  outbound: {
    route(route, { destination, mesh }) {
      route.statPrefix = mesh.fact(owningTeam, destination.name);
    },
  },
});

export default [ownerKind, owningTeam, teamStats];
