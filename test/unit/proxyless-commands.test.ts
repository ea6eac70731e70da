import { spawnSync } from "node:child_process";
import { fileURLToPath } from "node:url";
import { expect, test } from "vitest";
import { caller, endpoint, toPolicy } from "../support/resources.ts";

const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const meshloom = (args: string, input = "") =>
  spawnSync(process.execPath, [MAIN, ...args.split(" ")], { input, encoding: "utf8" });

test("bootstrap --grpc prints gRPC's file, and has no admin interface", () => {
  expect(JSON.parse(meshloom("bootstrap --grpc --proxy default.shop --xds [::1]:9 --zone east").stdout)).toEqual({
    xds_servers: [{ server_uri: "[::1]:9", channel_creds: [{ type: "insecure" }], server_features: ["xds_v3"] }],
    node: { id: "default.shop", cluster: "default.shop", locality: { zone: "east" } },
  });
  expect(meshloom("bootstrap --grpc --proxy default.shop --admin 127.0.0.1:9")).toMatchObject({
    status: 2,
    stdout: "",
  });
});

test("render --grpc takes targets with or without their scheme, and warns of what is left out", () => {
  const resources = [
    caller("shop", {}),
    endpoint("api", "api", "grpc", 1),
    toPolicy("MeshTimeout", "slow", { connectionTimeout: "2s" }),
  ];
  const input = resources.map((resource) => JSON.stringify(resource)).join("\n---\n");
  const { status, stdout, stderr } = meshloom(
    "render -f - --json --proxy default.shop --grpc xds:///api:80 api",
    input,
  );
  expect(status).toBe(0);
  expect(JSON.parse(stdout).listeners.map(({ name }) => name)).toEqual(["api", "api:80"]);
  expect(stderr).toMatch(/^[^\n]*MeshTimeout\/default\/slow: spec\.to\[0]\.default\.connectionTimeout: [^\n]*\n$/);
});
