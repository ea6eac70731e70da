import { readFileSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import protobuf from "protobufjs";
import descriptor from "protobufjs/ext/descriptor.js";
import { beforeAll, expect, test } from "vitest";
import { extractDescriptorSet } from "../../pkg/envoy/api/binary.ts";
import { codecFor } from "../../pkg/envoy/codec.ts";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { definePolicy, z } from "../../pkg/policy/index.ts";
import { sampleResources, testMesh } from "../../pkg/testing/index.ts";
import { createXdsServer } from "../../pkg/xds/index.ts";
import { describeWithEnvoy, ENVOY } from "../support/envoy.ts";
import { project } from "../support/project.ts";
import { policy, toPolicy } from "../support/resources.ts";

const MESH = sampleResources({ orders: "http" });
const patch = (modification: object) =>
  policy("MeshProxyPatch", "p", { default: { appendModifications: [modification] } });
const any = (name: string, fields: object) => ({ "@type": `type.googleapis.com/envoy.extensions.${name}`, ...fields });
const setOf = (...file: object[]) => descriptor.FileDescriptorSet.encode({ file }).finish();
const acme = (field: object, name = "Gadget") =>
  setOf({ name: "acme.proto", package: "acme", syntax: "proto3", messageType: [{ name, field: [field] }] });
const SIZE = { name: "size", number: 1, label: 1, type: 13 };

test.for([
  ["empty", Buffer.alloc(0), "is empty"],
  ["text", Buffer.from('syntax = "proto3";\nmessage A {}\n'), "is not a descriptor set"],
  ["text after a blank line", Buffer.from(`\n${"# a comment\n".repeat(100)}`), "is not a descriptor set"],
  ["cut short", Buffer.concat([acme(SIZE), acme(SIZE)]).subarray(0, -3), "is cut short or damaged"],
  ["without an import", acme({ ...SIZE, type: 11, typeName: ".acme.Absent" }), "no such Type or Enum '.acme.Absent'"],
  ["with a name that JavaScript keeps", acme(SIZE, "__proto__"), 'acme: "__proto__" is not a valid name'],
])("a set that is %s is refused", async ([, envoyApi, problem]) => {
  await expect(createControlPlane({ envoyApi })).rejects.toThrow(`envoyApi: ${String(problem)}`);
});

test("the command names a file that it cannot use, and says how to make one", async () => {
  const { dir, meshloom } = project({ "mesh.json": MESH, huge: "", script: '#!/bin/sh\nexec envoy "$@" a.proto' });
  writeFileSync(join(dir, "envoy"), setOf({ name: "envoy/config/bootstrap/v3/bootstrap.proto" }));
  truncateSync(join(dir, "huge"), 2 ** 32);
  const refusals = {
    "validate -f mesh.json --envoy-api huge": /API huge: is larger than 32 MB; .*"meshloom envoy-api"/,
    "validate -f mesh.json --envoy-api .": /API \.: is not a file/,
    "schema --envoy-api absent": /API absent: does not exist/,
    "envoy-api script -o api": /script does not hold Envoy's API/,
    "envoy-api script -o ./script": /--output is the binary itself/,
    "envoy-api envoy -o absent/api": /cannot write absent\/api: .*a folder that exists/,
  };
  for (const [line, message] of Object.entries(refusals))
    expect(await meshloom(line)).toEqual({
      code: expect.toBeOneOf([1, 2]),
      stdout: "",
      stderr: expect.stringMatching(message),
    });
});

test("a set may hold only the filters of a custom build", () => {
  expect(codecFor([], acme(SIZE)).encode("acme.Gadget", { size: 7 }).bytes).toEqual(Buffer.from([8, 7]));
});

describeWithEnvoy("the API in an Envoy binary", () => {
  let envoyApi: Uint8Array;
  let codec: ReturnType<typeof codecFor>;
  beforeAll(() => {
    envoyApi = extractDescriptorSet(readFileSync(ENVOY)).bytes;
    codec = codecFor([], envoyApi);
  });

  test("is a standard descriptor set, with each file after its imports, and we then know its every field", () => {
    const { file: files } = descriptor.FileDescriptorSet.decode(envoyApi);
    const names = files.map(({ name }) => name);
    const early = files.filter(({ dependency }, index) =>
      dependency.some((each) => !names.slice(0, index).includes(each)),
    );
    expect(early).toEqual([]);
    const fieldsIn = (scope) =>
      (scope.nestedArray ?? []).flatMap((inner) => [...(inner.fieldsArray ?? []), ...fieldsIn(inner)]);
    const described = (root) =>
      fieldsIn(root.nested.envoy).map(
        ({ parent, id, protoName, type, resolvedType, repeated, map, partOf }) =>
          `${parent.fullName} ${id} ${protoName} ${resolvedType?.fullName ?? type} ${repeated} ${map} ${!partOf}`,
      );
    const ours = new Set(described(codec.type("envoy.config.core.v3.Node").root));
    const theirs = described(protobuf.Root.fromDescriptor(envoyApi));
    expect(theirs.length).toBeGreaterThan(3500);
    expect(theirs.filter((field) => !ours.has(field))).toEqual([]);
  });

  test("changes nothing in what the built-in policies make", async () => {
    const resources = [{ type: "Mesh", name: "default" }, ...sampleResources({ a: "http", b: "grpc", c: "tcp" })];
    const [plain, extended] = [await testMesh([], resources), await testMesh([], resources, { envoyApi })];
    for (const id of ["default.client", "default.a"]) expect(await extended.render(id)).toEqual(await plain.render(id));
  });

  test("lets a plugin set a newer field, and its rules are enforced", async () => {
    const jitter = definePolicy({
      kind: "MeshJitter",
      conf: z.object({ kb: z.int() }),
      outbound: {
        cluster: (cluster, { conf }) =>
          void Object.assign(cluster, {
            dnsJitter: "1s",
            commonHttpProtocolOptions: { maxResponseHeadersKb: conf.kb },
          }),
      },
    });
    const resources = (kb: number) => [...MESH, toPolicy("MeshJitter", "j", { kb })];
    const { render } = await testMesh([jitter], resources(1), { envoyApi });
    expect((await render("default.client")).clusters).toMatchObject([{ dnsJitter: "1s" }]);
    const faults = async (kb: number, options = {}) =>
      (await testMesh([jitter], resources(kb), options)).diagnostics.map(({ message }) => message);
    expect(await faults(9000, { envoyApi })).toEqual([expect.stringContaining("HeadersKb: must be at most 8192")]);
    expect(await faults(1)).toEqual([expect.stringMatching(/dnsJitter: is not a field of Cluster.*--envoy-api/)]);
  });

  test("is taken by the xDS server alone", () => {
    const clusters = [{ name: "c", dnsJitter: "1s" }];
    expect(() => createXdsServer().publish("edge", { clusters })).toThrow("is not a field");
    expect(() => createXdsServer({ envoyApi }).publish("edge", { clusters })).not.toThrow();
  });

  test("has the clusters and secrets that its new messages name tracked", async () => {
    const sdsConfig = { ads: {} };
    const filters = [
      any("tracers.fluentd.v3.FluentdConfig", { cluster: "logs", tag: "t", statPrefix: "s" }),
      any("clusters.dns.v3.DnsCluster", {
        typedDnsResolverConfig: {
          name: "n",
          typedConfig: any("transport_sockets.tls.v3.SdsSecretConfig", { name: "key", sdsConfig }),
        },
      }),
    ].map((typedConfig) => ({ name: "f", typedConfig }));
    const cluster = { operation: "Patch", match: { origin: "outbound" }, value: JSON.stringify({ filters }) };
    const { diagnostics } = await testMesh([], [...MESH, patch({ cluster })], { envoyApi });
    expect(diagnostics.map(({ message }) => message).toSorted()).toEqual([
      expect.stringContaining('names the cluster "logs", which the proxy is never sent'),
      expect.stringContaining('names the secret "key", which the proxy is never sent'),
    ]);
  });

  test("keeps what it marks as sensitive out of render and diff", async () => {
    const keyed = (key: string) => {
      const typedConfig = any("filters.http.api_key_auth.v3.ApiKeyAuth", { credentials: [{ key, client: "c" }] });
      const value = JSON.stringify({ name: "keys", typedConfig });
      return [...MESH, patch({ httpFilter: { operation: "AddFirst", value } })];
    };
    const { meshloom } = project({ "a.json": keyed("hunter2"), "b.json": keyed("hunter3") });
    expect(await meshloom(`envoy-api ${ENVOY} -o api`)).toMatchObject({ code: 0, stdout: "" });
    for (const line of ["render -f a.json --proxy default.orders", "diff --from a.json --to b.json"]) {
      const { code, stdout, stderr } = await meshloom(`${line} --envoy-api api`);
      expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
      expect(stdout).toMatch(/credentials[^]*\[redacted\]/);
      expect(stdout).not.toContain("hunter");
    }
  });
});
