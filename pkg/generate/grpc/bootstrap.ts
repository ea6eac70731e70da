import { requiredHostAndPort, type BootstrapOptions } from "../../envoy/bootstrap.ts";

/** The file that `GRPC_XDS_BOOTSTRAP` names, in the format of gRFC A27. */
export function grpcBootstrap({ id, xds, zone }: Pick<BootstrapOptions, "id" | "xds" | "zone">) {
  requiredHostAndPort(xds);
  return {
    xds_servers: [{ server_uri: xds, channel_creds: [{ type: "insecure" }], server_features: ["xds_v3"] }],
    // grpc-js needs a locality, if only an empty one.
    node: { id, cluster: id, locality: { zone } },
  };
}
