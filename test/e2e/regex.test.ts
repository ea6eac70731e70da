import { expect, test } from "vitest";
import { HTTP_MANAGER, socketAddress, typed } from "../../pkg/envoy/builders.ts";
import { field } from "../../pkg/policy/index.ts";
import { describeWithEnvoy, startEnvoy } from "../support/envoy.ts";
import { folderWith } from "../support/folder.ts";
import { HOST, nextPort } from "../support/network.ts";
import { startPlane } from "../support/plane.ts";

const words = (text: string) => text.trim().split(/\s+/);

const VALID = words(String.raw`
  \C* (?P<id>\d+)-(?P<id>\w+) (?<id>a) \x{ff} \377 \Q\x{2603}\E \\x{100} ☃+ [а-я] \pL{1,64} \p{Greek} \p{^Lu} \p{Any}
  [(?P<a>] (a{10}){100} [a-z0-9]{1,1000} (?i)k ${".{1000}".repeat(10)}`);

const INVALID = words(String.raw`
  [\C] \p{Emoji} \p{Ascii} \p{Cn} \p{LC} \p{Unknown} (?=a) (a)\1 a{1001} (a{100}){11} a** \Z
  ${String.raw`\pL{1000}`.repeat(80)}`);

/** Some supported Envoys take these, and others do not. */
const DISPUTED = words(String.raw`\x{2603} [\x{100}-\x{17f}] \400 \pL{1000}`);

const listenerWith = (regex: string, index: number) => {
  const routes = [{ match: { safeRegex: { regex } }, directResponse: { status: 200 } }];
  const routeConfig = { virtualHosts: [{ name: "all", domains: ["*"], routes }] };
  return typed("envoy.config.listener.v3.Listener", {
    name: `pattern-${index}`,
    address: socketAddress(HOST, nextPort()),
    filterChains: [{ filters: [{ name: "http", typedConfig: typed(HTTP_MANAGER, { statPrefix: "a", routeConfig }) }] }],
  });
};

test("a regular expression is valid only if every supported Envoy takes it", () => {
  expect([...VALID, ...INVALID, ...DISPUTED].filter((each) => field.regex.safeParse(each).success)).toEqual(VALID);
});

describeWithEnvoy("Envoy", () => {
  test("takes the regular expressions that are called valid, and refuses the invalid ones", async () => {
    const patterns = [...VALID, ...INVALID];
    // They are given in a file, since the control plane would not send the invalid ones.
    const { path } = folderWith({ "listeners.json": JSON.stringify({ resources: patterns.map(listenerWith) }) });
    const { xds } = await startPlane();
    const envoy = await startEnvoy({
      id: "default.web",
      xds,
      editBootstrap(bootstrap) {
        // With no ADS, there is nobody to ask for the last layer.
        bootstrap.layeredRuntime?.layers?.pop();
        bootstrap.dynamicResources = { ldsConfig: { pathConfigSource: { path: path("listeners.json") } } };
      },
    });
    const listeners = await envoy.admin("/listeners");
    expect(patterns.filter((_, index) => listeners.includes(`pattern-${index}:`))).toEqual(VALID);
  });
});
