import { mkdirSync, renameSync, rmSync, symlinkSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { folderWith } from "../support/folder.ts";
import { startPlane } from "../support/plane.ts";
import { ALLOW_ALL } from "../support/tls.ts";
import { until } from "../support/wait.ts";

const MESH = "type: Mesh\nname: default\nmtls: { enabledBackend: a, backends: [{ name: a, type: builtin }] }\n";
const rule = (action: string, target = "{ kind: Mesh }") =>
  `    - { targetRef: ${target}, default: { action: ${action} } }\n`;
const permission = (name: string, ...rules: string[]) =>
  `type: MeshTrafficPermission\nname: ${name}\nspec:\n  from:\n${rules.join("")}`;
const NO_GUESTS = rule("Deny", "{ kind: MeshService, name: guest }");
const DOORS = permission("doors", rule("Allow"), NO_GUESTS);
const vault = (protocol: string) => `type: Dataplane
name: vault
networking:
  address: 10.0.0.1
  inbound: [{ port: 80, servicePort: 81, tags: { kuma.io/service: vault, kuma.io/protocol: ${protocol} } }]
labels: { tier: secret }
`;
const GATE = `apiVersion: v1
kind: Service
metadata: { name: gate }
spec:
  ports: [{ port: 80 }]
  loadBalancerSourceRanges: [10.0.0.0/24]
`;
const trust = (domain: string) =>
  `type: MeshTrust\nname: partner\nspec:\n  caBundles: [{ type: Pem, pem: { value: "-----BEGIN CERTIFICATE-----" } }]\n  trustDomain: ${domain}\n`;
const upTo = (text: string, end: string) => text.slice(0, text.indexOf(end));

async function guarded() {
  const files = { "mesh.yaml": MESH, "rules/doors.yaml": DOORS, "vault.yaml": vault("http"), "gate.yaml": GATE };
  const folder = folderWith({ "outside/linked.yaml": permission("linked", NO_GUESTS) });
  const [path, write] = [
    (name: string) => folder.path(`mesh/${name}`),
    (name: string, text: string) => folder.write(`mesh/${name}`, text),
  ];
  for (const [name, text] of Object.entries({ ...files, "trust.yaml": trust("partner.example") })) write(name, text);
  symlinkSync("../outside/linked.yaml", path("linked.yaml"));
  const { plane } = await startPlane([], { files: [path("")] });
  const start = plane.revision;
  return {
    plane,
    path,
    write,
    revisions: () => plane.revision - start,
    said: (text: string) => until(() => plane.diagnostics().some(({ message }) => message.includes(text))),
    deniesGuests: async () => JSON.stringify(await plane.render("default.vault")).includes("guest"),
  };
}

type Guarded = Awaited<ReturnType<typeof guarded>>;

/** Each wait is seconds long, so the cases run together, each on a mesh of its own. */
async function eachOnItsOwnMesh<Case extends unknown[]>(cases: Record<string, Case>) {
  return Promise.all(Object.entries(cases).map(async ([name, steps]) => ({ name, steps, mesh: await guarded() })));
}

test("a valid file that is half written changes nothing, and says that it waits", async () => {
  const cases = await eachOnItsOwnMesh<[file: string, half: string, whole: string]>({
    "a Mesh without its mtls": ["mesh.yaml", upTo(MESH, "mtls"), MESH],
    "a permission without its deny": ["rules/doors.yaml", upTo(DOORS, NO_GUESTS), DOORS],
    "a file without its permission": ["rules/doors.yaml", "# Who may call.\n", DOORS],
    "a Dataplane without its labels": ["vault.yaml", upTo(vault("http"), "labels"), vault("http")],
    "a Service with a range cut short": ["gate.yaml", GATE.replace("10.0.0.0/24", "10.0.0.0/8"), GATE],
    "a new permission without its deny": ["new.yaml", permission("new", rule("Allow")), "# Withdrawn.\n"],
    "a MeshTrust with its domain cut short": ["trust.yaml", trust("partner"), trust("partner.example")],
    "a new MeshTrust": ["new.yaml", trust("other").replace("partner", "other"), "# Withdrawn.\n"],
  });
  await Promise.all(
    cases.map(async ({ name, mesh, steps: [file, half, whole] }) => {
      mesh.write(file, half);
      await mesh.said("waits until the files have been unchanged");
      mesh.write(file, whole);
      await until(() => mesh.plane.diagnostics().every(({ code }) => code !== "change-held"));
      expect([name, mesh.revisions()]).toEqual([name, 0]);
    }),
  );
});

test("an accident opens nothing however long it lasts, while a deletion on purpose takes effect", async () => {
  const moved = (text: string) => (mesh: Guarded) => {
    mesh.write("moved.yaml", text);
    rmSync(mesh.path("rules/doors.yaml"));
  };
  const accidents = await eachOnItsOwnMesh<[accident: (mesh: Guarded) => void, message: string]>({
    "renamed with bad syntax": [moved(`${DOORS}  - {`), "moved.yaml is empty or has errors"],
    "renamed with its kind misspelt": [moved(DOORS.replace("Permission", "Permision")), "moved.yaml is empty or"],
    "renamed and emptied": [moved(""), "moved.yaml is empty or has errors"],
    "a deny moved into a broken file": [
      ({ write }) => {
        write("denies.yaml", `${permission("denies", NO_GUESTS)}\t`.replace("spec:", "spec: ["));
        write("rules/doors.yaml", upTo(DOORS, NO_GUESTS));
      },
      "denies.yaml is empty or has errors",
    ],
    "a deny cut off by a stray separator": [
      ({ write }) => write("rules/doors.yaml", DOORS.replace(NO_GUESTS, `---\n${NO_GUESTS}`)),
      "doors.yaml is empty or has errors",
    ],
    "the folder deleted": [({ path }) => rmSync(path(""), { recursive: true }), "does not exist"],
    "a folder replaced by an empty one": [
      ({ path }) => {
        renameSync(path("rules"), path("../old"));
        mkdirSync(path("rules"));
      },
      "was replaced by an empty folder",
    ],
    "a link's target gone": [({ path }) => rmSync(path("../outside"), { recursive: true }), "links to nothing"],
  });
  const edits = await eachOnItsOwnMesh<[edit: (mesh: Guarded) => void]>({
    "the files deleted": [({ path }) => rmSync(path("rules/doors.yaml"))],
    "the folder deleted": [({ path }) => rmSync(path("rules"), { recursive: true })],
    "the deny deleted": [({ write }) => write("rules/doors.yaml", upTo(DOORS, NO_GUESTS))],
  });
  for (const { mesh, steps } of accidents) steps[0](mesh);
  for (const { mesh, steps } of accidents) await mesh.said(steps[1]);

  // These start later and wait as long, so by the time that they are done the accidents have had their chance.
  for (const { mesh, steps } of edits) {
    expect(await mesh.deniesGuests()).toBe(true);
    steps[0](mesh);
    rmSync(mesh.path("linked.yaml"));
  }
  for (const { name, mesh } of edits) {
    await until(async () => !(await mesh.deniesGuests()));
    expect([name, mesh.revisions()]).toEqual([name, 1]);
  }
  for (const { name, mesh } of accidents) expect([name, mesh.revisions()]).toEqual([name, 0]);
});

test("while a guard waits on a broken file, a new deny and an ordinary edit do not", async () => {
  const { plane, path, write, said } = await guarded();
  write("broken.yaml", "{");
  rmSync(path("rules/doors.yaml"));
  await said("its removal waits while");
  write("vault.yaml", vault("grpc"));
  write("urgent.yaml", permission("alarm", NO_GUESTS.replace("guest", "burglar")));
  await until(async () => JSON.stringify(await plane.render("default.vault")).includes("burglar"));
  expect(plane.mesh().protocol("vault")).toBe("grpc");
  expect(plane.diagnostics().filter(({ code }) => code === "change-held")).toMatchObject([
    { severity: "warning", resource: "MeshTrafficPermission/default/doors", file: path("rules/doors.yaml") },
  ]);
});

test("retagging a Dataplane waits for quiet files only while its own mesh has guards", async () => {
  // With the clock stopped the files are never quiet, so whatever takes effect has not waited.
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const { dir, write } = folderWith({
    "vault.yaml": vault("http"),
    "mesh.yaml": "type: Mesh\nname: default",
    "other.yaml": `mesh: other\n${DOORS}`,
  });
  const { plane, apply, remove } = await startPlane([], { files: [dir] });
  const retag = (tag: string) => write("vault.yaml", vault("http").replace("service: vault", `service: ${tag}`));
  const serves = (tag: string) => plane.mesh().protocol(tag) === "http";
  retag("safe");
  await until(() => serves("safe"));

  await apply(ALLOW_ALL);
  retag("chest");
  await until(() => plane.diagnostics().some(({ code }) => code === "change-held"));
  expect([serves("safe"), serves("chest")]).toEqual([true, false]);

  await remove(ALLOW_ALL);
  retag("crate");
  await until(() => serves("crate"));
});

test("files that are never quiet hold a change for 30 s, and no longer", async () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const { plane, write, said } = await guarded();
  write("rules/doors.yaml", upTo(DOORS, NO_GUESTS));
  await said("waits until");
  let seconds = 0;
  const isHeld = () => plane.diagnostics().some(({ code }) => code === "change-held");
  while (seconds < 28) {
    vi.advanceTimersByTime(2000);
    write(`more-${(seconds += 2)}.yaml`, vault("http").replaceAll("vault", `more-${seconds}`));
    await until(() => plane.mesh().protocol(`more-${seconds}`) === "http");
    expect(isHeld()).toBe(true);
  }
  vi.advanceTimersByTime(2000);
  write("last.yaml", vault("http").replaceAll("vault", "last"));
  await until(() => !isHeld());
});
