// The flags of the commands that call a running control plane.
import { InvalidArgumentError } from "commander";
import { DEFAULT_API, DEFAULT_WAIT_SECONDS, MAX_WAIT_SECONDS } from "../api/limits.ts";
import { hostAndPort } from "../envoy/bootstrap.ts";
import { flag } from "./flags.ts";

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

export const CLIENT = [apiFlag("the control plane's HTTP API").default(DEFAULT_API), ...CREDENTIALS];

/** For a command that reads files unless it is given this. */
export const OR_CLIENT = [apiFlag("ask the running control plane with this HTTP API, in place of -f"), ...CREDENTIALS];

export const MESH = flag("-m, --mesh <mesh>", "the mesh; by default `default`");

export const WAIT = [
  flag("--wait", "return when the affected proxies have accepted the change"),
  flag("--timeout <seconds>", "how long --wait waits")
    .default(DEFAULT_WAIT_SECONDS)
    .argParser((value) => {
      const seconds = Number(value.replace(/s$/, ""));
      if (!(seconds > 0 && seconds <= MAX_WAIT_SECONDS))
        throw new InvalidArgumentError(`Write a number of seconds, up to ${MAX_WAIT_SECONDS}.`);
      return seconds;
    }),
];
