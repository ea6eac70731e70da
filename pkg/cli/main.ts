#!/usr/bin/env node
import { createRequire } from "node:module";
import { Command, CommanderError } from "commander";
import { hideKeys } from "../envoy/redact.ts";
import { errorText, printable } from "../model/diagnostic.ts";
import { COMMANDS, OVERVIEW } from "./commands.ts";
import { addFlag } from "./environment.ts";
import { UsageError } from "./output.ts";

const { version }: { version: string } = createRequire(import.meta.url)("../../package.json");

const program = new Command("meshloom")
  .description("A service-mesh control plane for Envoy")
  .version(version)
  .addHelpText("after", `\n${OVERVIEW}`)
  // A usage error repeats the argument, which may be a key, or a URL with a password.
  .configureOutput({
    outputError: (text, write) =>
      write(
        hideKeys(text)
          .replace(/:\/\/.*@/, "://***@")
          .replace(/password=[^&']*/g, "password=***"),
      ),
  })
  .exitOverride();

for (const usage of COMMANDS) {
  const command = program.command(usage.name).summary(usage.description);
  command.description([usage.description, usage.details ?? []].flat().join("\n\n"));
  for (const flag of usage.flags) addFlag(command, flag);
  if (usage.operands) command.arguments(usage.operands);
  command.action(async () => {
    process.exitCode = await (await usage.load()).default({ ...command.opts(), operands: command.args });
  });
}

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
