import { execFile, spawnSync } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, test } from "vitest";
import { announceSkip } from "../support/announce-skip.ts";
import { proxylessSuite } from "../support/proxyless-suite.ts";

const here = import.meta.dirname;
const cache = join(here, "../../.cache/interop");
const run = promisify(execFile);
// The first run downloads and compiles.
const INSTALL_TIMEOUT_MS = 900_000;

const CLIENTS = [
  {
    name: "grpc-go",
    probe: ["go", "version"],
    command: [join(cache, "go-client")],
    install: () => run("go", ["build", "-o", join(cache, "go-client"), "."], { cwd: join(here, "go") }),
  },
  {
    name: "grpcio",
    probe: ["python3", "--version"],
    command: [join(cache, "venv/bin/python"), join(here, "python/client.py")],
    install: async () => {
      await run("python3", ["-m", "venv", join(cache, "venv")]);
      const requirements = join(here, "python/requirements.txt");
      await run(join(cache, "venv/bin/python"), ["-m", "pip", "install", "--quiet", "--requirement", requirements]);
    },
  },
];

for (const {
  name,
  probe: [tool, ...args],
  command,
  install,
} of CLIENTS) {
  describe(`a proxyless client on ${name}`, () => {
    if (spawnSync(tool!, args).status === 0) {
      beforeAll(async () => {
        await install();
      }, INSTALL_TIMEOUT_MS);
      proxylessSuite(() => command);
      return;
    }
    test(`needs ${tool}`, (context) => {
      const reason = `${tool} is not on the PATH; install it`;
      announceSkip(`every test of a proxyless client on ${name}`, reason);
      context.skip(reason);
    });
  });
}
