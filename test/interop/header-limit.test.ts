import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { describeWithEnvoy, ENVOY, startEnvoy } from "../support/envoy.ts";
import { get, HOST, httpBackend, nextPort } from "../support/network.ts";
import { INSTALLING, packedProject } from "../support/packed.ts";
import { ROOT } from "../support/project.ts";
import { caller, endpoint, NO_RETRIES } from "../support/resources.ts";
import { until } from "../support/wait.ts";

const README = readFileSync(join(ROOT, "examples/header-limit/README.md"), "utf8");
const [LIMIT, PATCH] = Array.from(README.matchAll(/^```yaml.*\n([^]*?)^```/gm), ([, text]) => text);
const PLUGIN = "--plugin meshloom-plugin-header-limit";

describeWithEnvoy("fields that only the newer Envoy has", () => {
  test("are set by a plugin and by MeshProxyPatch, checked, and taken by Envoy", INSTALLING, async () => {
    const large = Object.fromEntries(Array.from({ length: 10 }, (_, index) => [`x-${index}`, "x".repeat(10_000)]));
    const orders = await httpBackend("orders", (_, response) => response.writeHead(200, large).end());
    const [inbound, outbound, xds] = [nextPort(), nextPort(), `${HOST}:${nextPort()}`];
    const mesh = [
      NO_RETRIES,
      endpoint("orders", "orders", "http", inbound, { servicePort: orders.port }),
      caller("web", { [outbound]: "orders" }),
    ];
    const { meshloom, startMeshloom, write } = await packedProject({
      examples: ["header-limit"],
      files: {
        "mesh/mesh.json": mesh,
        "patch.yaml": PATCH,
        "wrong/limit.yaml": LIMIT.replace("128", "9000"),
        "wrong/patch.yaml": PATCH.replace("256", "0"),
      },
    });
    expect(await meshloom(`envoy-api ${ENVOY} --output envoy.binpb`)).toMatchObject({ code: 0 });

    const refusal = async (line: string) => {
      const { code, stdout, stderr } = await meshloom(`validate ${PLUGIN} -f mesh ${line}`);
      expect(code).toBe(1);
      return stdout + stderr;
    };
    expect(await refusal("patch.yaml")).toMatch(/streamFlushTimeout: is not a field .*--envoy-api/);
    const faults = await refusal("wrong --envoy-api envoy.binpb");
    expect(faults).toMatch(/limit\.yaml.*maxResponseHeadersKb: must be at most 8192/);
    expect(faults).toMatch(/patch\.yaml.*maxResponseHeadersKb: must be more than 0/);

    const { log } = startMeshloom(
      `run -f mesh ${PLUGIN} --envoy-api envoy.binpb --xds ${xds} --api ${HOST}:${nextPort()}`,
    );
    await until(() => log().includes("serving xDS"));
    const [web, server] = await Promise.all([
      startEnvoy({ id: "default.web", xds, mode: "delta" }),
      startEnvoy({ id: "default.orders", xds, mode: "sotw" }),
    ]);
    const status = async () => (await get(outbound, "/", { maxHeaderSize: 200_000 })).status;
    expect(await status()).toBeOneOf([502, 503]);

    write("mesh/limit.yaml", LIMIT);
    write("mesh/patch.yaml", PATCH);
    await until(async () => (await status()) === 200);
    for (const [kb, envoy] of Object.entries({ 128: web, 256: server })) {
      await until(async () => JSON.stringify(await envoy.configDump()).includes('"stream_flush_timeout":"45s"'));
      expect(JSON.stringify(await envoy.configDump())).toContain(`"max_response_headers_kb":${kb}`);
      await envoy.expectNoNacks();
    }
  });
});
