import { readFileSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { load, loadAll } from "js-yaml";
import { expect, test } from "vitest";
import { PACKAGES } from "../../pkg/agent/capture/install.ts";
import { kindsWith } from "../../pkg/control-plane/internals.ts";
import { clusterManifests } from "../../pkg/sources/kubernetes/manifests.ts";

const read = (path: string) => readFileSync(join(import.meta.dirname, "../..", path), "utf8");

test("the chart has what `meshloom kubernetes` prints", () => {
  const isCurrent = isDeepStrictEqual(
    loadAll(read("chart/generated.yaml")),
    clusterManifests(kindsWith({}), "kuma-system"),
  );
  expect(isCurrent, "chart/generated.yaml is out of date; run make chart").toBe(true);
});

test("the chart has the package's version, and the image has the Envoy that the tests run", () => {
  const { version } = JSON.parse(read("package.json"));
  expect(load(read("chart/Chart.yaml"))).toMatchObject({ version, appVersion: version });
  expect(read("Dockerfile")).toContain(
    `distroless-v${/version=\$\{1:-(.*)\}/.exec(read("test/support/envoy.sh"))![1]}\n`,
  );
});

test("the image has the programs that capture runs", () => {
  const installed = /apt-get install (.*?) &&/.exec(read("Dockerfile"))![1].split(" ");
  expect(installed).toEqual(expect.arrayContaining(Object.values(PACKAGES)));
});
