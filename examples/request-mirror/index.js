// @ts-check
import { definePolicy, field, z } from "meshloom/plugin";

export default definePolicy({
  kind: "MeshRequestMirror",
  conf: z.object({
    recorder: field.httpOnly(z.object({ host: z.string().min(1), port: field.port })),
  }),
  outbound: {
    route({ route }, { conf: { recorder }, addCluster }) {
      // A redirect or a direct response forwards nothing.
      if (!route) return;
      const name = `recorder_${recorder.host}_${recorder.port}`;
      const address = { socketAddress: { address: recorder.host, portValue: recorder.port } };
      const cluster = addCluster({
        name,
        type: "STRICT_DNS",
        loadAssignment: { clusterName: name, endpoints: [{ lbEndpoints: [{ endpoint: { address } }] }] },
      });
      route.requestMirrorPolicies = [...(route.requestMirrorPolicies ?? []), { cluster }];
    },
  },
});
