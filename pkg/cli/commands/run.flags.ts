import { DEFAULT_API } from "../../api/limits.ts";
import { addressFlag, FILES, flag, LOG_LEVEL, SETTINGS, SHUTDOWN_DELAY, STORE, type Usage } from "../flags.ts";

export default {
  name: "run",
  description: "serve xDS and the HTTP API, and watch the files",
  flags: [
    FILES,
    ...SETTINGS,
    flag("--kubernetes", "also read resources from a Kubernetes cluster"),
    flag("--kubeconfig <file>", "how to reach that cluster"),
    addressFlag("--xds", "where to serve xDS").default("127.0.0.1:5678"),
    addressFlag("--api", `where to serve the HTTP API; by default ${DEFAULT_API}, if that is free`),
    flag("--tls-cert <file>", "serve TLS with this PEM certificate, and require tokens; read again when it changes"),
    flag("--tls-key <file>", "the PEM key of that certificate"),
    flag("--require-tokens", "require tokens even without TLS"),
    flag("--insecure", "allow listening beyond loopback without TLS and tokens, and TLS without tokens"),
    flag("--state <dir>", "where to store what must be remembered; made only when needed").default(".meshloom"),
    STORE,
    LOG_LEVEL,
    SHUTDOWN_DELAY,
  ],
  load: () => import("./run.ts"),
} satisfies Usage;
