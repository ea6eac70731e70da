#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, CommanderError, InvalidArgumentError, Option } from "commander";
import { hostAndPort } from "../envoy/bootstrap.ts";
import { errorText, printable } from "../model/diagnostic.ts";
import { UsageError } from "./output.ts";

const { version }: { version: string } = createRequire(import.meta.url)("../../package.json");

const collect = (value: string, earlier: string[] = []) => [...earlier, value];

function address(value: string): string {
  if (!hostAndPort(value)) throw new InvalidArgumentError("Write HOST:PORT, such as 127.0.0.1:5678 or [::1]:5678.");
  return value;
}

function proxyId(value: string): string {
  if (!/^[^.]+\..+$/.test(value))
    throw new InvalidArgumentError(`Write <mesh>.<name>, such as default.${value || "web-1"}.`);
  return value;
}

const program = new Command("meshloom")
  .description("A service-mesh control plane for Envoy")
  .version(version)
  .exitOverride();

/** Each command is loaded only when it runs, and returns the exit code. */
function command<Options>(
  name: string,
  description: string,
  load: () => Promise<{ default: (options: Options) => Promise<number> | number }>,
): Command {
  return program
    .command(name)
    .description(description)
    .action(async (options: Options) => {
      process.exitCode = await (await load()).default(options);
    });
}

const withInput = (target: Command) =>
  target
    .option("-f, --file <path...>", "a file, a folder, or - for standard input; repeatable", collect)
    .option("--plugin <module>", "a policy plugin, as a file or a package; repeatable", collect)
    .addOption(
      new Option("--backend-protocol <rule>", "how a load-balanced Service's backend protocol is chosen")
        .choices(["mixed-only", "sticky", "first-port"])
        .default("mixed-only"),
    )
    .option("--no-zonal-affinity", "ignore trafficDistribution");

const withJson = (target: Command) => target.option("--json", "print JSON");

withInput(command("run", "serve xDS, and watch the files", () => import("./commands/run.ts")))
  .option("--xds <host:port>", "where to serve xDS", address, "127.0.0.1:5678")
  .option("--api <host:port>", "reserved for the HTTP API, which is not served", address, "127.0.0.1:5681")
  .option("--state <dir>", "where to store what must be remembered; made only when needed", ".meshloom");

withJson(
  withInput(
    command(
      "validate",
      "report what is invalid, unsupported or without effect",
      () => import("./commands/validate.ts"),
    ),
  ),
);

withJson(withInput(command("services", "print the protocol map", () => import("./commands/services.ts"))));

withJson(withInput(command("render", "print what a proxy is sent", () => import("./commands/render.ts"))))
  .requiredOption("--proxy <id>", "the proxy, as <mesh>.<name>", proxyId)
  .option("--zone <zone>", "the zone that the proxy is in")
  .option("--grpc <target...>", "as a proxyless gRPC client that dials these targets", collect);

withJson(command("bootstrap", "print a bootstrap for stock Envoy, as JSON", () => import("./commands/bootstrap.ts")))
  .requiredOption("--proxy <id>", "the proxy, as <mesh>.<name>", proxyId)
  .option("--xds <host:port>", "where the control plane is", address, "127.0.0.1:5678")
  .option("--zone <zone>", "the zone that the proxy is in")
  .option("--admin <host:port>", "where Envoy's admin interface listens; none by default", address)
  .option("--sotw", "use state-of-the-world xDS, not delta")
  .option("--grpc", "for a proxyless gRPC client, not Envoy");

// A reader such as `head` may leave early, and that is no fault of ours.
process.stdout.on("error", (error: NodeJS.ErrnoException) => {
  if (error.code !== "EPIPE") throw error;
});

try {
  await program.parseAsync();
} catch (error) {
  if (error instanceof CommanderError) process.exitCode = error.exitCode === 0 ? 0 : 2;
  else {
    process.stderr.write(`meshloom: ${errorText(error).split("\n").map(printable).join("\n")}\n`);
    process.exitCode = error instanceof UsageError ? 2 : 1;
  }
}
