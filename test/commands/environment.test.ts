import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { Command } from "commander";
import { afterEach, expect, test, vi } from "vitest";
import { COMMANDS } from "../../pkg/cli/commands.ts";
import { addFlag } from "../../pkg/cli/environment.ts";
import { ListOption } from "../../pkg/cli/flags.ts";
import { project, ROOT } from "../support/project.ts";
import { endpoint } from "../support/resources.ts";

const variableOf = ({ long }) => `MESHLOOM_${long.slice(2).toUpperCase().replaceAll("-", "_")}`;
afterEach(() => void vi.unstubAllEnvs());

function parsed(flag, args, value?) {
  vi.stubEnv(variableOf(flag), value);
  const command = new Command().exitOverride().configureOutput({ writeErr() {} });
  addFlag(command, flag);
  return command.parse(args, { from: "user" }).opts();
}

/** Two values that the flag takes. */
function samples(flag) {
  const texts = [
    "a.b",
    "c.d",
    "ab",
    "cd",
    "127.0.0.1:1",
    "127.0.0.1:2",
    "http://a",
    "http://b",
    "7",
    "8",
    "7s",
    "8s",
    "postgres://a/b",
    "postgres://c/d",
    "a=b",
    "c=d",
  ];
  const taken = (flag.argChoices ?? texts).filter((text) => {
    try {
      return parsed(flag, [flag.long, text]);
    } catch {
      return false;
    }
  });
  expect(taken.length, `add values for ${flag.long} to this test`).toBeGreaterThan(1);
  return taken.slice(-2);
}

test.for(COMMANDS)("each flag of $name has a variable, which it beats", ({ flags }) => {
  for (const flag of flags) {
    const { long } = flag;
    if (flag.required || flag.optional) {
      const [first, second] = samples(flag);
      expect(parsed(flag, [], second)).toEqual(parsed(flag, [long, second]));
      expect(parsed(flag, [long, first], second)).toEqual(parsed(flag, [long, first]));
      expect(parsed(flag, [long, first])).not.toEqual(parsed(flag, [long, second]));
      if (flag instanceof ListOption) {
        for (const list of [`${first}, ${second},`, JSON.stringify([first, second])])
          expect(parsed(flag, [], list)).toEqual(parsed(flag, [long, first, long, second]));
      }
    } else {
      for (const on of ["true", "TRUE", "1"]) expect(parsed(flag, [], on)).toEqual(parsed(flag, [long]));
      for (const off of ["false", "0"]) expect(parsed(flag, [], off)).toEqual(parsed(flag, []));
      expect(parsed(flag, [long], "false")).toEqual(parsed(flag, [long]));
      expect(() => parsed(flag, [], "maybe")).toThrow(`${variableOf(flag)} is a switch`);
    }
    if (flag.mandatory) expect(() => parsed(flag, [], "")).toThrow("required option");
    else expect(parsed(flag, [], "")).toEqual(parsed(flag, []));
  }
});

test.for(COMMANDS)("the help of $name shows each variable", async ({ name, flags }) => {
  const { stdout } = await project().meshloom(`${name} --help`);
  expect(stdout.match(/MESHLOOM_\w+(?=\))/g) ?? []).toEqual(flags.map(variableOf));
});

test("a usage error does not repeat a password", async () => {
  const { code, stderr } = await project().meshloom("services --stoer=postgres://me:hunter2@db/x?password=hunter2");
  expect([code, stderr]).toEqual([2, expect.stringContaining("--stoer=postgres://***@db/x?password=***")]);
});

test("the command reads variables, and names one that is wrong", () => {
  const { dir } = project({ "a,1.json": endpoint("a", "a", "http", 80), "b.json": endpoint("b", "b", "tcp", 81) });
  const meshloom = (command, env) =>
    spawnSync(process.execPath, [join(ROOT, "dist/cli/main.js"), command], { cwd: dir, env, encoding: "utf8" });
  const { stdout } = meshloom("services", { MESHLOOM_FILE: '["a,1.json", "b.json"]', MESHLOOM_JSON: "1" });
  expect(JSON.parse(stdout).services.map(({ name }) => name)).toEqual(["a", "b"]);
  for (const env of [{ MESHLOOM_FILE: '["a' }, { MESHLOOM_JSON: "yes" }, { MESHLOOM_BACKEND_PROTOCOL: "x" }])
    expect(meshloom("services", env)).toMatchObject({
      status: 2,
      stderr: expect.stringContaining(Object.keys(env)[0]),
    });
});
