import assert from "node:assert/strict";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { createMeshContextBuilder } from "../../../pkg/control-plane/index.ts";
import { judged, type Suite } from "../case.ts";

function resourceFor(input, index: number) {
  const name = `endpoint-${index}`;
  if (input?.external) {
    const labels = input.tag ? { "kuma.io/protocol": input.tag } : {};
    return {
      type: "MeshExternalService",
      name: "subject",
      labels,
      spec: { match: { port: 80, protocol: input.external }, endpoints: [{ address: "10.0.0.1", port: 80 }] },
    };
  }
  const tags = { "kuma.io/service": "subject", ...(input !== null && { "kuma.io/protocol": input }) };
  return { type: "Dataplane", name, networking: { address: `10.0.0.${index + 1}`, inbound: [{ port: 80, tags }] } };
}

// A pair of protocols is a service with two endpoints, so both tables go through the real builder.
const suite: Suite = async (referenceDir) => {
  const file = join(referenceDir, "kuma/protocol-inference.json");
  if (!existsSync(file)) return {};
  const { commonProtocol, serviceProtocol } = JSON.parse(readFileSync(file, "utf8"));
  const results = [...commonProtocol, ...serviceProtocol].map(({ name, inputs, expected }) =>
    judged(name, () => {
      const builder = createMeshContextBuilder();
      const { diagnostics } = builder.apply(inputs.map(resourceFor));
      assert.deepEqual(
        diagnostics.filter(({ severity }) => severity === "error"),
        [],
      );
      assert.equal(builder.mesh().protocol("subject"), expected.replace("<unknown>", "unknown"));
    }),
  );
  return { "protocol-inference": await Promise.all(results) };
};

export default suite;
