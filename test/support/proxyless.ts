// Drives a gRPC client in any language, as a process that takes a call on each line of input.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { status } from "@grpc/grpc-js";
import { onTestFailed, onTestFinished } from "vitest";
import { grpcBootstrap } from "../../pkg/generate/grpc/bootstrap.ts";

export interface ClientOptions {
  zone?: string;
  ignoreDeletion?: boolean;
}

/** Starts a client as `default.client`, which is killed when the test ends. */
export function startClient([program, ...args]: string[], xds: string, { zone, ignoreDeletion }: ClientOptions = {}) {
  const bootstrap = grpcBootstrap({ id: "default.client", xds, zone });
  if (ignoreDeletion) bootstrap.xds_servers[0]!.server_features.push("ignore_resource_deletion");
  const folder = mkdtempSync(join(tmpdir(), "meshloom-grpc-"));
  const file = join(folder, "bootstrap.json");
  writeFileSync(file, JSON.stringify(bootstrap));
  // Not the whole environment, where a proxy setting would take calls off the loopback.
  const child = spawn(program!, args, { env: { PATH: process.env.PATH, GRPC_XDS_BOOTSTRAP: file } });
  let log = "";
  child.stderr.on("data", (data) => (log += data));
  child.stdin.on("error", () => {});
  const exited = once(child, "close");
  onTestFailed(() => console.error(log.slice(-4000)));
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await exited;
    rmSync(folder, { recursive: true });
  });

  const waiting = new Map<number, (outcome: string) => void>();
  createInterface(child.stdout).on("line", (line) => {
    const { id, code, text } = JSON.parse(line);
    if (code !== 0) log += `${status[code]}: ${text}\n`;
    waiting.get(id)!(code === 0 ? text : status[code]!);
    waiting.delete(id);
  });
  let lastId = 0;
  /** Resolves with the answer, or with the name of the status that the call failed with. */
  return (target: string, metadata: Record<string, string> = {}, method = "/test.Echo/Say") =>
    new Promise<string>((resolve, reject) => {
      waiting.set(++lastId, resolve);
      void exited.then(() => reject(new Error("the client exited")));
      child.stdin.write(`${JSON.stringify({ id: lastId, target: `xds:///${target}`, method, metadata })}\n`);
    });
}
