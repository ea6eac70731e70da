import { describe, expect, test } from "vitest";
import { readTemplate } from "../../pkg/agent/template.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { project } from "../support/project.ts";

const TEMPLATE = `type: Dataplane
name: {{ name }}
labels: { app: shop, note: {{note}}, quoted: "a {{{ note }}} b", single: '{{& note }}' }
networking:
  address: 10.0.0.7
  inbound:
    - port: {{ port }}
      name: "{{ port }}"
`;
const VALUES = { name: "shop-1", note: "none", port: "8080" };

async function filled(template: string | Uint8Array, values: object = VALUES) {
  const { dir, path } = folderWith({ "dp.yaml": template });
  const { id, document } = await readTemplate(path("dp.yaml"), new Map(Object.entries(values))).catch((error) => {
    throw new Error(error.message.replace(`${dir}/`, ""));
  });
  return { id, ...(document.value as any) };
}

test("an unquoted hole takes a number, and a quoted one takes text", async () => {
  const { id, networking } = await filled(TEMPLATE);
  expect(id).toBe("default.shop-1");
  expect(networking.inbound).toEqual([{ port: 8080, name: "8080" }]);
});

test.for([
  "x, admin: true",
  "x\nmesh: other",
  "x }\n---\ntype: Mesh",
  `"it's" <a&b> \\n`,
  "*anchor # not a comment",
  "{{ name }} $& $1",
  "[1, 2]",
  "null",
  "1.10",
  "007",
  " padded ",
  "",
])("the value %j stays the text that it is", async (note) => {
  expect(await filled(TEMPLATE, { ...VALUES, note })).toEqual({
    ...(await filled(TEMPLATE)),
    labels: { app: "shop", note, quoted: `a ${note} b`, single: note },
  });
});

test.for([
  ["a byte order mark and CRLF", `\uFEFF${TEMPLATE.replaceAll("\n", "\r\n")}`],
  ["UTF-16", Buffer.from(`\uFEFF${TEMPLATE}`, "utf16le")],
  ["a hole in a comment", `---\n# zone: {{ zone }}\n${TEMPLATE}{{! a note }}\n---\n`],
] as const)("a file with %s reads the same", async ([, template]) => {
  expect(await filled(template)).toEqual(await filled(TEMPLATE));
});

test("JSON works, and so do names with dots, and holes in keys", async () => {
  const json = '{"type": "Dataplane", "mesh": "{{ a.mesh }}", "name": {{ n }}, "labels": {"{{ k }}": "v"}}';
  expect(await filled(json, { "a.mesh": "eu", n: "12", k: "team: x" })).toMatchObject({
    id: "eu.12",
    labels: { "team: x": "v" },
  });
});

const SECTIONS = `type: Dataplane
name: a
labels:
  {{#zone}}
  zone: {{.}}
  {{/zone}}
  {{^zone}}
  zone: unknown
  {{/zone}}
  app: {{ app }}
`;

test("a section depends on whether its variable has a value", async () => {
  expect((await filled(SECTIONS, { app: "x", zone: "east" })).labels).toEqual({ zone: "east", app: "x" });
  expect((await filled(SECTIONS, { app: "x" })).labels).toEqual({ zone: "unknown", app: "x" });
});

test.for([
  [TEMPLATE, { name: "a", note: "b" }, "dp.yaml:7: {{ port }} has no value; add -v port=VALUE"],
  [SECTIONS, {}, "dp.yaml:10: {{ app }} has no value"],
  ["type: Dataplane\nname: {{ constructor }}", {}, "dp.yaml:2: {{ constructor }} has no value"],
  [`${SECTIONS} bad: [`, { app: "1\n2\n3" }, "dp.yaml:11: is not valid YAML"],
  ["type: Dataplane\nname: {{ name }\nmesh: a\n", {}, /^dp.yaml:2: is not a Mustache template: Unclosed tag/],
  [TEMPLATE.replace("name }}", "name }"), VALUES, "dp.yaml:2: has a {{ that is not closed"],
  ["type: Dataplane\n{{#a}}\n", {}, /^dp.yaml:2: is not a Mustache template: Unclosed section "a"/],
  ["type: Dataplane\nname: { { name } }", VALUES, "dp.yaml:2: has spaces between its braces; write {{ name }}"],
  ["type: Dataplane\n{{> other }}", {}, "dp.yaml:2: has a partial"],
  ["type: Dataplane\nname: a\nlabels: { app: a, {{ k }}: b }", { k: "app" }, 'has the key "app" twice'],
  [TEMPLATE, { ...VALUES, name: "" }, "dp.yaml:2: name: is missing or empty"],
  [`${TEMPLATE}---\ntype: Mesh\n`, VALUES, "dp.yaml:10: has a second resource"],
  ["name: a\ntype: Mesh", {}, "dp.yaml:2: type: is not Dataplane"],
  ["", {}, "dp.yaml: type: is not Dataplane"],
  ["#".repeat(2 ** 20 + 1), {}, "dp.yaml: is larger than 1 MiB"],
] as const)("the error for bad template %# names the file, the line and the fault", async ([text, values, error]) => {
  await expect(filled(text, values)).rejects.toThrow(error);
});

describe("the commands", () => {
  const jwt = (sub: string) => `e30.${Buffer.from(JSON.stringify({ aud: "meshloom", sub })).toString("base64url")}.x`;
  const files = { "dp.yaml": TEMPLATE, workload: jwt("workload:default"), operator: jwt("operator:ann") };
  const line = "bootstrap --dataplane dp.yaml -v name=shop-1 -v note=a=b";
  // A name is not known to be loopback. This one is, so nothing would leave the machine if the check were lost.
  const hostAsName = `0x${Buffer.from(HOST.split(".").map(Number)).toString("hex")}`;

  test("bootstrap carries the Dataplane and a workload's token, and reports health", async () => {
    const { stdout, ...rest } = await project(files).meshloom(`${line} -v port=80 --token-file workload`);
    expect(rest).toEqual({ code: 0, stderr: "" });
    const { node, hdsConfig } = JSON.parse(stdout);
    expect(node.id).toBe("default.shop-1");
    expect(JSON.parse(node.metadata["dataplane.resource"]).labels.note).toBe("a=b");
    expect(hdsConfig.grpcServices[0].initialMetadata[0].value).toBe(`Bearer ${files.workload}`);
  });

  test.for([
    [`${line} -v port=http`, 1, /^dp.yaml:7: error: .*networking.inbound\[0\].port: .*"http".*; /],
    [`${line} -v port=80 --token-file operator`, 1, /is for operator ann/],
    [`${line} -v port`, 2, /-v takes KEY=VALUE/],
    [
      `agent --proxy default.a --metrics-cert . --metrics-key dp.yaml --xds ${HOST}:${nextPort()}`,
      1,
      /--metrics-cert \.: /,
    ],
    [`${line} --proxy default.a`, 2, /give either --dataplane FILE.* or --proxy ID/],
    [
      `agent --proxy default.a --token-file workload --xds ${hostAsName}:${nextPort()}`,
      2,
      /in the clear; add --ca-cert/,
    ],
    [`agent --proxy default.a --token-file operator --xds ${HOST}:${nextPort()}`, 1, /is for operator ann/],
  ] as const)("%s is refused", async ([command, code, stderr]) => {
    expect(await project(files).meshloom(command)).toEqual({ code, stdout: "", stderr: expect.stringMatching(stderr) });
  });
});
