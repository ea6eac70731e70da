import { renameSync, rmSync, symlinkSync, truncateSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { createControlPlane } from "../../pkg/control-plane/index.ts";
import { adsClient } from "../support/ads-client.ts";
import { folderWith } from "../support/folder.ts";
import { startPlane } from "../support/plane.ts";
import { until } from "../support/wait.ts";

const backend = (name: string, protocol = "http") => `type: Dataplane
name: ${name}
networking:
  address: 10.0.0.1
  inbound:
    - port: 80
      tags:
        kuma.io/service: ${name}
        kuma.io/protocol: ${protocol}
`;
const API = backend("api");
const API_JSON = {
  type: "Dataplane",
  name: "api",
  networking: {
    address: "10.0.0.1",
    inbound: [{ port: 80, tags: { "kuma.io/service": "api", "kuma.io/protocol": "http" } }],
  },
};
const WEB =
  "type: Dataplane\nname: web\nnetworking: { address: 10.0.0.2, outbound: [{ port: 1, tags: { kuma.io/service: api } }] }\n";
const timeout = (value: string) =>
  `type: MeshTimeout\nname: t\nspec:\n  to:\n    - targetRef: { kind: Mesh }\n      default:\n        connectionTimeout: ${value}\n`;

async function loaded(files: Record<string, string | Uint8Array>) {
  const { dir, path } = folderWith(files);
  const engine = new Engine();
  await engine.load([dir], false);
  return { engine, path, mesh: engine.store.mesh("default"), diagnostics: engine.diagnostics() };
}

describe("files as people save them", () => {
  test.for(
    Object.entries({
      "a BOM": `\uFEFF${API}`,
      "files joined with their BOMs": `\uFEFF${WEB}---\n\uFEFF${API}`,
      "UTF-16LE": Buffer.from(`\uFEFF${API}`, "utf16le"),
      "UTF-16BE": Buffer.from(`\uFEFF${API}`, "utf16le").swap16(),
      "UTF-16 with no BOM": Buffer.from(API, "utf16le"),
      "a quoted port": API.replace("80", '"80"'),
      CRLF: API.replaceAll("\n", "\r\n"),
      "empty documents and comments": `---\n# nothing\n---\n\n---\n${API}# end\n---\n...\n`,
      "empty fields": `${API}labels:\nmesh:\n`,
      "anchors and merge keys": `type: Dataplane\nname: api\nlabels: &l { kuma.io/service: api, kuma.io/protocol: tcp }\nnetworking:\n  address: 10.0.0.1\n  inbound: [{ port: 80, tags: { <<: *l, kuma.io/protocol: http } }]`,
      "JSON with tabs": JSON.stringify(API_JSON, null, "\t"),
      "a JSON array": JSON.stringify([API_JSON]),
      "kind: List": JSON.stringify({
        apiVersion: "v1",
        kind: "List",
        metadata: {},
        items: [{ apiVersion: "apps/v1", kind: "Deployment" }, API_JSON],
      }),
      "a list from kumactl": JSON.stringify({
        total: 1,
        next: null,
        items: [{ ...API_JSON, creationTime: "2026-01-01T00:00:00Z" }],
      }),
    }),
  )("%s", async ([, content]) => {
    const { mesh, diagnostics } = await loaded({ "a.yaml": content });
    expect([diagnostics, mesh.protocol("api")]).toEqual([[], "http"]);
  });

  test("numbers and booleans as label values keep their spelling", async () => {
    const { mesh } = await loaded({
      "a.yaml": `${API}labels: { a: 1.10, b: 007, c: True, d: 2, e: 1e3, f: no, g: 2026-01-01, h: , i: 12345678901234567890 }`,
    });
    expect(mesh.endpoints("api")[0].tags).toMatchObject({
      a: "1.10",
      b: "007",
      c: "True",
      d: "2",
      e: "1e3",
      f: "no",
      g: "2026-01-01",
      h: "",
      i: "12345678901234567890",
    });
  });

  test.for(Object.entries({ "1m30s": "90s", "0.5s": "0.500s", "1.5h": "5400s", "1500us": "0.001500s" }))(
    "the duration %s is %s",
    async ([written, sent]) => {
      const { engine } = await loaded({ "a.yaml": WEB, "b.yml": timeout(written) });
      expect((await engine.render("default.web", { kind: "envoy" })).config.clusters[0].connectTimeout).toBe(sent);
    },
  );

  test("a folder's other files are left alone", async () => {
    const { diagnostics, mesh } = await loaded({
      "deep/er/a.YAML": API,
      ".#a.yaml": "{",
      "a.yaml~": "{",
      "README.md": "{",
      "package.json": "{}",
      ".git/x.json": "{",
    });
    expect([diagnostics, mesh.protocol("api")]).toEqual([[], "http"]);
  });
});

describe("a fault names its file, line, field and fix", () => {
  const hole = (text: string) => expect.stringContaining(`${text} is a hole in a template`);
  const LONG = Array.from({ length: 300 }, (_, index) => `${backend(`api-${index}`)}---\n`).join("");
  const bomb = [
    "a0: &a0 [x, x, x, x, x, x, x, x, x]",
    ...Array.from({ length: 12 }, (_, n) => `a${n + 1}: &a${n + 1} [${Array(9).fill(`*a${n}`).join()}]`),
  ].join("\n");
  test.for([
    [
      "a bare number",
      `${API}---\n${timeout("15")}`,
      {
        line: 17,
        field: "spec.to[0].default.connectionTimeout",
        resource: "MeshTimeout/default/t",
        message: '15 has no unit; write "15s" or "15ms"',
      },
    ],
    ["CRLF", timeout("soon").replaceAll("\n", "\r\n"), { line: 7, code: "invalid" }],
    [
      "a misspelt field",
      timeout("1s").replace("connectionT", "conectionT"),
      { line: 7, code: "unknown-field", message: expect.stringContaining('did you mean "connectionTimeout"?') },
    ],
    [
      "a misspelt kind",
      timeout("1s").replace("MeshTimeout", "MeshTimout"),
      { line: 1, field: "type", message: expect.stringContaining('"MeshTimeout"') },
    ],
    [
      "a missing field",
      API.replace("- port: 80\n     ", "-"),
      { line: 6, field: "networking.inbound[0].port", message: "is missing; add it" },
    ],
    ["a fault inside a list", `kind: List\nitems:\n  - {}\n`, { line: 3, field: "type" }],
    ["a repeated key", `${API}name: again\n`, { line: 10, code: "syntax" }],
    ["a tab", API.replace("  address", "\taddress"), { line: 4, code: "syntax" }],
    ["bytes that are not text", Buffer.from(`${API}labels: { a: caf\xe9 }`, "latin1"), { code: "encoding" }],
    ["Latin-1 in a comment", Buffer.from(`# caf\xe9\n${API}`, "latin1"), { code: "encoding" }],
    ["a name that is a path", API.replace("name: api", "name: ../x"), { line: 2, field: "name" }],
    [
      "a template's hole",
      `# port: {{ no }}\n${API.replace("80", "{{ port }}")}`,
      { line: 7, message: hole("{{ port }}") },
    ],
    ["a hole with text after it", API.replace("name: api", "name: {{id}}-a"), { line: 2, message: hole("{{id}}") }],
    [
      "a Helm action",
      `${API}{{- if .Values.zone }}\nlabels: {}\n`,
      { line: 10, message: hole("{{- if .Values.zone }}") },
    ],
    [
      "a quoted hole, and another fault",
      `${API}labels: { a: "{{ b }}" }\nname: again`,
      { message: expect.stringContaining("duplicated") },
    ],
    ["a fault far into a long file", `${LONG}${timeout("soon")}`, { line: 3007, code: "invalid" }],
    ["bad syntax far into a long file", `${LONG}${API}name: again\n---\n${WEB}`, { line: 3010, code: "syntax" }],
    [
      "a no-break space",
      API.replace("name: ", "name:\u00A0"),
      { line: 2, message: expect.stringContaining("no-break") },
    ],
    ["an alias bomb", bomb, { code: "too-large" }],
    ["an alias that holds itself", "a: &a [*a]", { severity: "error" }],
    ["deep nesting", "[".repeat(10_000), { code: "syntax" }],
  ] as const)("%s", async ([, content, expected]) => {
    const { diagnostics, path } = await loaded({ "a.yaml": content });
    expect(diagnostics).toMatchObject([{ severity: "error", file: path("a.yaml"), ...expected }]);
  });

  test("an oversized file is refused unread", async () => {
    const { path } = folderWith({ "big.yaml": "" });
    truncateSync(path("big.yaml"), 8 * 2 ** 30);
    await expect(createControlPlane({ files: [path("big.yaml")] })).rejects.toThrow("is larger than 32 MiB");
  });

  test("two definitions of one resource name both", async () => {
    const { diagnostics, path } = await loaded({ "a.yaml": API, "b.yaml": `${WEB}---\n${API}` });
    expect(diagnostics).toMatchObject([
      { code: "duplicate", message: expect.stringContaining(`in ${path("a.yaml")}:1 and in ${path("b.yaml")}:5`) },
    ]);
  });
});

describe("watched files", () => {
  async function watching(files: Record<string, string>, watched = ".") {
    const folder = folderWith(files);
    const started = await startPlane([], { files: [folder.path(watched)] });
    const protocol = (name = "api") => started.plane.mesh().protocol(name);
    return { ...folder, ...started, protocol, codes: () => started.plane.diagnostics().map(({ code }) => code) };
  }

  test("rewriting a file unchanged sends nothing", async () => {
    const { write, xds, plane } = await watching({ "a.yaml": `${API}---\n${WEB}` });
    const client = adsClient({ xds, mode: "delta", node: "default.web" });
    await client.follow();
    const [revision, replies] = [plane.revision, client.replies.length];
    write("a.yaml", `# reordered\n${WEB}---\n${JSON.stringify(API_JSON)}`);
    write("b.yaml", timeout("1s"));
    await until(() => client.replies.length > replies);
    await plane.acknowledged(plane.revision);
    expect([plane.revision, client.replies.slice(replies).map(({ type }) => type)]).toEqual([
      revision + 1,
      ["clusters", "endpoints"],
    ]);
  });

  test.for([".", "a.yaml"])("an editor's save by rename is one change, when watching %s", async (watched) => {
    const { write, path, plane, protocol } = await watching({ "a.yaml": API }, watched);
    for (const [index, next] of ["grpc", "tcp"].entries()) {
      renameSync(path("a.yaml"), path("a.yaml~"));
      await new Promise((resolve) => setTimeout(resolve, 60));
      write("4913.tmp", backend("api", next));
      renameSync(path("4913.tmp"), path("a.yaml"));
      await until(() => protocol() === next);
      expect(plane.revision).toBe(2 + index);
    }
  });

  test.for([".", "a.yaml"])("a ConfigMap's symlink swap is followed, when watching %s", async (watched) => {
    const { write, path } = folderWith({ "..v0/a.yaml": API });
    symlinkSync("..v0", path("..data"));
    symlinkSync("..data/a.yaml", path("a.yaml"));
    const { plane } = await startPlane([], { files: [path(watched)] });
    for (const [index, next] of ["grpc", "tcp"].entries()) {
      write(`..v${index + 1}/a.yaml`, backend("api", next));
      symlinkSync(`..v${index + 1}`, path("..data_tmp"));
      renameSync(path("..data_tmp"), path("..data"));
      rmSync(path(`..v${index}`), { recursive: true });
      await until(() => plane.mesh().protocol("api") === next);
    }
    expect([plane.revision, plane.diagnostics()]).toEqual([3, []]);
  });

  test("a broken, half-written or empty file keeps its last good resources, and others still change", async () => {
    const both = `${API}---\n${backend("db")}`;
    const { write, plane, protocol, logs, codes } = await watching({ "a.yaml": both });
    const faults = { syntax: `${API}---\nname: "db`, invalid: `${API}---\ntype: Dataplane\n`, "empty-file": "" };
    for (const [code, content] of Object.entries(faults)) {
      write("a.yaml", content);
      await until(() => codes().includes(code) && logs.at(-1)?.code === code);
      expect([protocol(), protocol("db"), plane.revision]).toEqual(["http", "http", 1]);
      expect(logs.at(-1)).toMatchObject({ code, file: expect.stringContaining("a.yaml"), line: expect.any(Number) });
    }
    write("a.yaml", `${backend("api", "grpc")}---\n${backend("db", "tcp").replace("80", "eighty")}`);
    await until(() => protocol() === "grpc");
    expect(protocol("db")).toBe("http");
    write("a.yaml", both);
    await until(() => protocol() === "http" && codes().length === 0);
  });

  test("a resource that moves to another file is never gone, and one that is deleted goes", async () => {
    const { write, path, plane, protocol, codes } = await watching({ "a.yaml": `${API}---\n${backend("db")}` });
    write("a.yaml", API);
    write("new/b.yaml", `${backend("db")}---\n${backend("marker")}`);
    await until(() => protocol("marker") === "http");
    expect([plane.revision, protocol("db"), codes()]).toEqual([2, "http", []]);
    write("new/b.yaml", backend("db", "tcp"));
    await until(() => protocol("db") === "tcp" && protocol("marker") === "unknown");
    rmSync(path("new"), { recursive: true });
    write("a.yaml", "# nothing for now\n");
    await until(() => plane.mesh().services().length === 0);
  });

  test("code cannot replace or delete what a file defines", async () => {
    const { plane, protocol } = await watching({ "a.yaml": backend("api", "grpc") });
    expect((await plane.apply([API_JSON])).diagnostics).toMatchObject([
      { severity: "error", message: expect.stringContaining("a.yaml") },
    ]);
    expect((await plane.delete([API_JSON])).diagnostics).toMatchObject([{ severity: "error", code: "not-owner" }]);
    expect(protocol()).toBe("grpc");
  });
});
