// Every command and its flags, for `--help` and for docs/commands.md, which `make docs` writes from them.
// This is loaded on every run, so it imports nothing heavy.
import { InvalidArgumentError, type Option } from "commander";
import { DEFAULT_API } from "../api/limits.ts";
import { CAPTURE_PORTS, DEFAULT_PROXY_UID } from "../model/capture.ts";
import {
  addressFlag,
  AS_JSON,
  CLIENT,
  countFlag,
  ENVOY_API,
  ENVOY_PROXY,
  FILES,
  flag,
  INPUT,
  listFlag,
  LOG_LEVEL,
  MESH,
  OR_CLIENT,
  PLUGIN,
  portFlag,
  PROXY,
  secondsFlag,
  SETTINGS,
  SHUTDOWN_DELAY,
  STATE,
  STORE,
  WAIT,
  ZONE,
} from "./flags.ts";

interface Usage {
  readonly name: string;
  readonly description: string;
  /** Whole sentences that follow the description in the command's own help. */
  readonly details?: string;
  /** Such as `<kind> [name]`. The action gets them as `operands`, a list of strings. */
  readonly operands?: string;
  readonly flags: readonly Option[];
  /** Loads the action, which takes the parsed flags and returns the exit code. */
  load(): Promise<{ default(options: object): Promise<number> | number }>;
}

export const OVERVIEW = `\
Results go to standard output, and everything else to standard error. The exit
code is 0 for success, perhaps with warnings, 1 for errors in the input or
something that is missing, and 2 for wrong usage.

Every flag has a variable, such as \`MESHLOOM_LOG_LEVEL\`, which applies to every
command that has the flag. A flag beats its variable. A switch takes \`true\` or
\`false\`, and a list takes commas or a JSON array.`;

export const COMMANDS: readonly Usage[] = [
  {
    name: "run",
    description: "serve xDS and the HTTP API, and watch the files",
    flags: [
      FILES,
      ...SETTINGS,
      flag("--kubernetes", "also read resources from a Kubernetes cluster"),
      flag("--kubeconfig <file>", "how to reach that cluster"),
      listFlag("--workload-label <key>", "a label that names a Pod's workload; by default its service account does"),
      listFlag("--node-label <key>", "a Node's label that its Pods get; by default its zone, region and host name"),
      listFlag(
        "--ignored-selector-label <key>",
        "a label that a Pod may lack and still get an Ignored inbound of the Service, for a blue-green switch",
      ),
      flag("--no-inbound-tags", "give Pods' inbounds no tags, as in Kuma 3.0"),
      flag("--kuma-zone <name>", "the kuma.io/zone tag of Pods; by default `default`"),
      addressFlag(
        "--webhooks",
        "where to serve that cluster's admission webhooks; without --tls-cert, makes its own CA",
      ),
      flag("--sidecar-image <image>", "the image that is injected into Pods; by default meshloom:VERSION"),
      addressFlag("--sidecar-xds", "where sidecars reach xDS; by default meshloom.NAMESPACE.svc:5678"),
      flag("--sidecar-ca-cert <file>", "the CA that sidecars trust; by default the last certificate in --tls-cert"),
      listFlag("--sidecar-annotation <key=value>", "an annotation for the injected Pods that lack it"),
      addressFlag("--xds", "where to serve xDS").default("127.0.0.1:5678"),
      addressFlag("--api", `where to serve the HTTP API; by default ${DEFAULT_API}, if that is free`),
      flag("--tls-cert <file>", "serve TLS with this PEM certificate, and require tokens; read again when it changes"),
      flag("--tls-key <file>", "the PEM key of that certificate"),
      flag("--require-tokens", "require tokens even without TLS"),
      flag("--insecure", "allow listening beyond loopback without TLS and tokens, and TLS without tokens"),
      flag("--state <dir>", "where to store what must be remembered; made only when needed").default(".meshloom"),
      STORE,
      secondsFlag("--deregister-after", "how long a registration outlives its proxy's last stream").default(10),
      LOG_LEVEL,
      SHUTDOWN_DELAY,
    ],
    load: () => import("./actions/run.ts"),
  },
  {
    name: "agent",
    description: "run stock Envoy beside an app: register it, restart it, and drain it on SIGTERM",
    flags: [
      ...ENVOY_PROXY,
      flag("--envoy <path>", "the Envoy to run; by default ENVOY_BIN, else the one on PATH"),
      addressFlag("--admin", "where Envoy's admin interface listens; by default a private Unix socket"),
      addressFlag("--readiness", "where to serve /ready; by default 127.0.0.1:9902, if that is free"),
      flag("--metrics-cert <file>", "the certificate with which to serve a MeshMetric's ProvidedTLS"),
      flag("--metrics-key <file>", "that certificate's private key"),
      listFlag("--dns-resolver <ip[:port]>", "where to forward DNS queries, in place of the resolvers of resolv.conf"),
      portFlag("--dns-port", "where to answer a transparent proxy's DNS queries; 0 for nowhere").default(
        CAPTURE_PORTS.dns,
      ),
      portFlag("--probe-port", "where to answer a kubelet's probes, on every address"),
      flag("--probes <json>", "the Pod's probes by their paths on that port, as the injector writes them"),
      secondsFlag("--stop-within", "how long leaving and draining may take together; by default as long as they need"),
      secondsFlag("--drain-time", "how long Envoy drains after it has left the endpoints").default(30),
      countFlag(
        "--proxy-uid <uid>",
        "the user and group to become, when started as root; only files that it can read are read again",
        2 ** 31 - 1,
      ),
      countFlag("--concurrency <threads>", "Envoy's worker threads; by default one for each core", 1024),
      flag("--envoy-log-level <level>", "the least that Envoy logs")
        .choices(["trace", "debug", "info", "warn", "error", "critical", "off"])
        .default("warn"),
      LOG_LEVEL,
    ],
    load: () => import("./actions/agent.ts"),
  },
  {
    name: "apply",
    description: "store resources in a running control plane",
    details:
      "They make one revision. If one is invalid, or a file or a cluster defines it, nothing changes. The JSON is `{revision, resources, diagnostics}`.",
    flags: [FILES, ...WAIT, ...CLIENT, AS_JSON],
    load: () => import("./actions/apply.ts"),
  },
  {
    name: "get",
    description: "list or print a running control plane's resources",
    details: "A kind is a name, a plural or a short name, such as `mt`.",
    operands: "<kind> [name]",
    flags: [MESH, flag("--all-meshes", "list the resources of every mesh"), ...CLIENT, AS_JSON],
    load: () => import("./actions/get.ts"),
  },
  {
    name: "delete",
    description: "delete stored resources from a running control plane",
    operands: "[kind] [name...]",
    flags: [FILES, MESH, ...WAIT, ...CLIENT, AS_JSON],
    load: () => import("./actions/delete.ts"),
  },
  {
    name: "status",
    description: "print the proxies that are connected or offline, what they reject, and the diagnostics",
    details: "A rejection or any other error is exit code 1. The JSON is `{revision, proxies, offline, diagnostics}`.",
    flags: [...CLIENT, AS_JSON],
    load: () => import("./actions/status.ts"),
  },
  {
    name: "validate",
    description: "report what is invalid, unsupported or without effect",
    details:
      "It builds every proxy's configuration too. The JSON is `{diagnostics: [{severity, code, resource, file, line, field, message}]}`.",
    flags: [...INPUT, AS_JSON],
    load: () => import("./actions/validate.ts"),
  },
  {
    name: "services",
    description: "print the protocol map",
    details: "The JSON is `{services: [{mesh, name, port, transport, protocol, reason, endpoints, ready}]}`.",
    flags: [...INPUT, ...OR_CLIENT, AS_JSON],
    load: () => import("./actions/services.ts"),
  },
  {
    name: "render",
    description: "print what a proxy is sent",
    details:
      "It is decoded from the served bytes, with keys redacted. Filters that are sent apart are also shown in their listeners.",
    flags: [
      ...INPUT,
      ...OR_CLIENT,
      PROXY,
      ZONE,
      listFlag("--grpc <target...>", "as a proxyless gRPC client that dials these targets"),
      AS_JSON,
    ],
    load: () => import("./actions/render.ts"),
  },
  {
    name: "bootstrap",
    description: "print a bootstrap for stock Envoy, as JSON",
    flags: [
      ...ENVOY_PROXY,
      addressFlag("--admin", "where Envoy's admin interface listens; none by default"),
      flag("--grpc", "for a proxyless gRPC client, not Envoy"),
      AS_JSON,
    ],
    load: () => import("./actions/bootstrap.ts"),
  },
  {
    name: "transparent-proxy",
    description: "install, uninstall or print the rules that send this network namespace's traffic through its proxy",
    details: "Excluded traffic skips every policy.",
    operands: "<action>",
    flags: [
      flag("--proxy-uid <uid>", "the user that the proxy runs as, whose traffic is let out").default(DEFAULT_PROXY_UID),
      listFlag("--exclude-inbound-ports <list>", "ports that callers reach directly, such as 22,9000-9100"),
      listFlag("--exclude-outbound-ports <list>", "ports that the workload reaches directly; 53 turns DNS capture off"),
      listFlag("--exclude-inbound-ips <list>", "addresses or CIDR blocks that reach the workload directly"),
      listFlag("--exclude-outbound-ips <list>", "addresses or CIDR blocks that the workload reaches directly"),
      listFlag("--exclude-outbound-ports-for-uids <rule>", "users who go out directly, as [[PROTOCOL:]PORTS:]UIDS"),
      flag("--redirect-inbound-port <port>", "the Dataplane's redirectPortInbound").default(CAPTURE_PORTS.inbound),
      flag("--redirect-outbound-port <port>", "the Dataplane's redirectPortOutbound").default(CAPTURE_PORTS.outbound),
      flag("--redirect-dns-port <port>", "the agent's --dns-port; with 0, DNS is not redirected").default(
        CAPTURE_PORTS.dns,
      ),
      flag("--ip-family-mode <mode>", "with ipv4, outbound IPv6 is not captured")
        .choices(["dualstack", "ipv4"])
        .default("dualstack"),
    ],
    load: () => import("./actions/transparent-proxy.ts"),
  },
  {
    name: "token",
    description: "print a token for a proxy, a workload or an operator, or revoke tokens",
    flags: [
      flag("--proxy <id>", "the proxy, as `<mesh>.<name>`"),
      flag("--mesh <mesh>", "every instance of a workload in this mesh; give its labels and tags"),
      listFlag("--label <key=value...>", "a label that the Dataplane must have; the value * allows any or none"),
      listFlag("--tag <key=value...>", "the same for a tag of its inbounds"),
      flag("--operator <name>", "a person or program that may use the HTTP API and CSDS"),
      flag("--valid-for <time>", "such as 90m, 12h or 7d; by default 30d, and at most 3650d"),
      flag("--no-renewal", "do not let an agent renew it"),
      flag("--revoke [file]", "revoke the token in this file, or every token so far of whom the other flags name"),
      flag("--state <dir>", "the folder that `run` stores its state in").default(".meshloom"),
      STORE,
      flag("--kubeconfig <file>", "how to reach a store in a cluster"),
    ],
    load: () => import("./actions/token.ts"),
  },
  {
    name: "explain",
    description: "say which policies apply to a proxy, and why others do not",
    details:
      "Whether a call is allowed is judged by TLS and permissions, not by other plugins' guards or patches. The JSON has the exported type `Explanation`.",
    flags: [
      ...INPUT,
      ...OR_CLIENT,
      PROXY,
      flag("--to <service>", "only traffic to this service, as NAME or NAME:PORT"),
      ZONE,
      AS_JSON,
    ],
    load: () => import("./actions/explain.ts"),
  },
  {
    name: "diff",
    description: "show which proxies a change reaches, and how",
    details:
      "Each proxy is built as an Envoy with no zone in its bootstrap. The JSON has the exported type `ConfigDiff`.",
    flags: [
      listFlag("--from <path...>", "the files or folders before the change").makeOptionMandatory(),
      listFlag("--to <path...>", "the files or folders after it").makeOptionMandatory(),
      flag("--fail-on <what>", "exit with 3 on any difference, or on one that drains connections").choices([
        "difference",
        "drain",
      ]),
      ...SETTINGS,
      STATE,
      AS_JSON,
    ],
    load: () => import("./actions/diff.ts"),
  },
  {
    name: "schema",
    description: "print a JSON Schema of the resources, for editors",
    details:
      "To use it, start a file with `# yaml-language-server: $schema=FILE`. Finer rules, such as the form of a duration, are left to `validate`.",
    flags: [PLUGIN, ENVOY_API, AS_JSON],
    load: () => import("./actions/schema.ts"),
  },
  {
    name: "envoy-api",
    description: "read the API out of an Envoy binary, without running it, for --envoy-api",
    details:
      "That flag adds newer fields and filters, and takes any descriptor set of up to 32 MB, whose rules are then enforced and sensitive fields redacted. One API serves every proxy, so give that of the oldest.",
    operands: "<binary>",
    flags: [flag("-o, --output <file>", "where to write it, as a protobuf descriptor set").makeOptionMandatory()],
    load: () => import("./actions/envoy-api.ts"),
  },
  {
    name: "kubernetes",
    description: "print the custom resource definitions and RBAC that `run --kubernetes` needs, for kubectl apply",
    flags: [
      PLUGIN,
      ENVOY_API,
      flag("--namespace <name>", "where the control plane's service account and Lease are")
        .default("default")
        .argParser((value) => {
          if (!/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(value))
            throw new InvalidArgumentError('Write up to 63 lower-case letters, digits and "-", such as kuma-system.');
          return value;
        }),
    ],
    load: () => import("./actions/kubernetes.ts"),
  },
];
