import { addressFlag, FILES, flag, SETTINGS, type Usage } from "../flags.ts";

export default {
  name: "run",
  description: "serve xDS, and watch the files",
  flags: [
    FILES,
    ...SETTINGS,
    flag("--kubernetes", "also read resources from a Kubernetes cluster"),
    flag("--kubeconfig <file>", "how to reach that cluster"),
    addressFlag("--xds", "where to serve xDS").default("127.0.0.1:5678"),
    addressFlag("--api", "reserved for the HTTP API, which is not served").default("127.0.0.1:5681"),
    flag("--tls-cert <file>", "serve TLS with this PEM certificate, and require tokens; read again when it changes"),
    flag("--tls-key <file>", "the PEM key of that certificate"),
    flag("--require-tokens", "require tokens even without TLS"),
    flag("--insecure", "allow listening beyond loopback without TLS and tokens, and TLS without tokens"),
    flag("--state <dir>", "where to store what must be remembered; made only when needed").default(".meshloom"),
  ],
  load: () => import("./run.ts"),
} satisfies Usage;
