// The flags that several commands share. It is loaded on every run, so it imports nothing heavy.
import { InvalidArgumentError, Option } from "commander";
import { DEFAULT_API, DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS } from "../api/limits.ts";
import { hostAndPort } from "../envoy/bootstrap.ts";
import { quoted } from "../model/diagnostic.ts";
import { UsageError } from "./output.ts";

export const flag = (syntax: string, description: string): Option => new Option(syntax, description);

export class ListOption extends Option {}

export const listFlag = (syntax: string, description: string): Option =>
  new ListOption(syntax, `${description}; repeatable`).argParser((value, earlier: string[] | undefined) => [
    ...(earlier ?? []),
    value,
  ]);

export function keyAndValue(name: string, pair: string): [string, string] {
  const [, key, value = ""] = /^([^=]+)=(.*)$/s.exec(pair) ?? [];
  if (key === undefined) throw new UsageError(`${name} takes KEY=VALUE, not ${quoted(pair)}`);
  return [key, value];
}

export const addressFlag = (name: string, description: string): Option =>
  flag(`${name} <host:port>`, description).argParser((value) => {
    if (!hostAndPort(value)) throw new InvalidArgumentError("Write HOST:PORT, such as 127.0.0.1:5678 or [::1]:5678.");
    return value;
  });

export const countFlag = (syntax: string, description: string, max: number): Option =>
  flag(syntax, description).argParser((value) => {
    if (!/^[1-9]\d*$/.test(value) || Number(value) > max)
      throw new InvalidArgumentError(`Write a whole number from 1 to ${max}.`);
    return Number(value);
  });

export const portFlag = (name: string, description: string): Option =>
  flag(`${name} <port>`, description).argParser((value) => {
    if (!/^\d+$/.test(value) || Number(value) > 65_535) throw new InvalidArgumentError("Write a port, up to 65535.");
    return Number(value);
  });

const proxyFlag = () =>
  flag("--proxy <id>", "the proxy, as `<mesh>.<name>`").argParser((value) => {
    if (!/^[^.]+\..+$/.test(value))
      throw new InvalidArgumentError(`Write <mesh>.<name>, such as default.${value || "web-1"}.`);
    return value;
  });

export const PROXY = proxyFlag().makeOptionMandatory();

export const ZONE = flag("--zone <zone>", "the zone that the proxy is in");

/** Which proxy an Envoy is, and how it reaches the control plane. */
export const ENVOY_PROXY = [
  flag("--dataplane <file>", "a template of the Dataplane to register, or - for standard input"),
  listFlag("-v, --dataplane-var <key=value>", "a value for the template"),
  proxyFlag(),
  addressFlag("--xds", "where the control plane is").default("127.0.0.1:5678"),
  ZONE,
  flag("--sotw", "use state-of-the-world xDS, not delta"),
  flag("--ca-cert <file>", "connect over TLS, and trust this CA for the control plane's certificate"),
  flag("--server-name <name>", "the name that the certificate must be for; by default the host in --xds"),
  flag("--token-file <file>", "a file with the proxy's token, from `meshloom token`"),
];

export const AS_JSON = flag("--json", "print JSON");

export const PLUGIN = listFlag("--plugin <module>", "a policy plugin, as a file or a package");

export const ENVOY_API = flag("--envoy-api <file>", "the API of your own Envoy, from `meshloom envoy-api`");

/** What decides how resources are read. */
export const SETTINGS = [
  PLUGIN,
  ENVOY_API,
  flag("--backend-protocol <rule>", "how a load-balanced Service's backend protocol is chosen")
    .choices(["mixed-only", "sticky", "first-port"])
    .default("mixed-only"),
  flag("--no-zonal-affinity", "ignore trafficDistribution"),
  listFlag("--allow-file <path>", "a file or folder that resources may take keys and certificates from"),
  listFlag("--allow-env <name>", "an environment variable that resources may take keys and certificates from"),
];

export const FILES = listFlag("-f, --file <path...>", "a file, a folder, or - for standard input");

export const STATE = flag("--state <dir>", "a folder that `run` stored its state in; it is only read");

export const LOG_LEVEL = flag("--log-level <level>", "the least that is logged")
  .choices(["debug", "info", "warn", "error", "silent"])
  .default("info");

export const secondsFlag = (name: string, description: string): Option =>
  flag(`${name} <seconds>`, description).argParser((value) => {
    if (!/^\d+(\.\d+)?s?$/.test(value) || Number.parseFloat(value) > 3600)
      throw new InvalidArgumentError("Write a number of seconds from 0 to 3600, such as 5.");
    return Number.parseFloat(value);
  });

export const SHUTDOWN_DELAY = secondsFlag(
  "--shutdown-delay",
  "how long to go on serving after SIGTERM, while not ready",
).default(0);

// It has no parser, whose error would print the password.
export const STORE = flag(
  "--store <url>",
  "in place of --state, for replicas to share: a PostgreSQL URL, or kubernetes[://NAMESPACE]",
);

export const INPUT = [FILES, ...SETTINGS, STATE];

const apiFlag = (description: string) =>
  flag("--api <address>", description).argParser((value) => {
    if (!hostAndPort(value) && !(/^https?:\/\/[^@]+$/.test(value) && URL.canParse(value)))
      throw new InvalidArgumentError("Write HOST:PORT or a URL, such as https://mesh.example.com:5681.");
    return value;
  });

const CREDENTIALS = [
  flag("--token-file <file>", "a file with an operator's token, from `meshloom token`"),
  flag("--ca-cert <file>", "connect over TLS, and trust this CA for the control plane's certificate"),
];

export const CLIENT = [
  apiFlag("the control plane's HTTP API, as a URL or as HOST:PORT, which beyond loopback means HTTPS").default(
    DEFAULT_API,
  ),
  ...CREDENTIALS,
];

/** For a command that reads files unless it is given this. */
export const OR_CLIENT = [apiFlag("ask the running control plane with this HTTP API, in place of -f"), ...CREDENTIALS];

export const MESH = flag("-m, --mesh <mesh>", "the mesh; by default `default`");

export const WAIT = [
  flag("--wait", "return when the affected, connected proxies have accepted the change"),
  flag("--timeout <seconds>", "how long --wait waits")
    .default(DEFAULT_WAIT_SECONDS)
    .argParser((value) => {
      const seconds = Number(value.replace(/s$/, ""));
      if (!(seconds > 0 && seconds <= MAX_WAIT_SECONDS))
        throw new InvalidArgumentError(`Write a number of seconds, up to ${MAX_WAIT_SECONDS}.`);
      return seconds;
    }),
];
