import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { delimiter } from "node:path";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { configuredApi } from "../../pkg/sources/kubernetes/api.ts";
import { folderWith } from "../support/folder.ts";
import { mockApi } from "./kubernetes-source-mock.ts";

/** A mock server, and a folder whose `kube/config` leads to it as this user. */
async function serverFor(user: object, files: Record<string, string>) {
  const server = await mockApi();
  const config = { ...JSON.parse(readFileSync(server.kubeconfig, "utf8")), users: [{ name: "mock", user }] };
  const folder = folderWith({ ...files, "kube/config": JSON.stringify(config) });
  async function connect(kubeconfig?: string) {
    const api = await configuredApi(kubeconfig);
    onTestFinished(() => api.close());
    return async () => {
      await api.json("/api/v1/nodes", { patienceMs: 30_000 });
      return server.requests.at(-1)!.authorization;
    };
  }
  return { ...folder, server, config, connect };
}

describe("a kubeconfig's tokenFile", () => {
  test("is relative to the kubeconfig, wins over token, and is followed through a rotation", async () => {
    const user = { token: "inline", tokenFile: "secrets/jwt" };
    const { connect, path, write } = await serverFor(user, { "kube/secrets/jwt": "first\n" });
    const credential = await connect(path("kube/config"));
    expect(await credential()).toBe("Bearer first");
    write("kube/secrets/jwt", "");
    expect(await credential()).toBe("Bearer first");
    rmSync(path("kube/secrets/jwt"));
    expect(await credential()).toBe("Bearer first");
    write("kube/secrets/jwt", "second");
    expect(await credential()).toBe("Bearer second");
  });

  test("is relative to the one file of KUBECONFIG that defines the user", async () => {
    const { connect, config, path, write } = await serverFor({}, { "people/jwt": "merged" });
    writeFileSync(path("kube/config"), JSON.stringify({ ...config, users: [] }));
    write("people/config", "users: [{ name: mock, user: { tokenFile: jwt } }]");
    vi.stubEnv("KUBECONFIG", [path("kube/config"), path("people/config")].join(delimiter));
    onTestFinished(() => void vi.unstubAllEnvs());
    expect(await (await connect())()).toBe("Bearer merged");
  });

  test.for([{}, { "kube/jwt": "\n" }] as Record<string, string>[])(
    "stops the start, before any request, if it holds nothing: %j",
    async (files) => {
      const { path, server } = await serverFor({ tokenFile: "jwt" }, files);
      await expect(createControlPlane({ kubernetes: { kubeconfig: path("kube/config") } })).rejects.toThrow(
        new RegExp(`^cannot use the kubeconfig .*${path("kube/jwt")}`),
      );
      expect(server.requests).toEqual([]);
    },
  );
});
