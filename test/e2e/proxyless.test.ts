import { fileURLToPath } from "node:url";
import { describe } from "vitest";
import { proxylessSuite } from "../support/proxyless-suite.ts";

const client = fileURLToPath(new URL("../support/proxyless-client.mjs", import.meta.url));

describe("a proxyless client on grpc-js", () => proxylessSuite(() => [process.execPath, client]));
