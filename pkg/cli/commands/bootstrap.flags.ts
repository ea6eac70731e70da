import { addressFlag, AS_JSON, flag, PROXY, ZONE, type Usage } from "../flags.ts";

export default {
  name: "bootstrap",
  description: "print a bootstrap for stock Envoy, as JSON",
  flags: [
    PROXY,
    addressFlag("--xds", "where the control plane is").default("127.0.0.1:5678"),
    ZONE,
    addressFlag("--admin", "where Envoy's admin interface listens; none by default"),
    flag("--sotw", "use state-of-the-world xDS, not delta"),
    flag("--grpc", "for a proxyless gRPC client, not Envoy"),
    flag("--ca-cert <file>", "connect over TLS, and trust this CA for the control plane's certificate"),
    flag("--server-name <name>", "the name that the certificate must be for; by default the host in --xds"),
    flag("--token-file <file>", "a file with the proxy's token, from `meshloom token`"),
    AS_JSON,
  ],
  load: () => import("./bootstrap.ts"),
} satisfies Usage;
