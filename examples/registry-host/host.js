#!/usr/bin/env node
import { setTimeout as sleep } from "node:timers/promises";
import { serve } from "@hono/node-server";
import { createControlPlane } from "meshloom";
import { createApi } from "meshloom/api";
import { fileStore } from "./store.js";

const {
  REGISTRY,
  STATE = "state",
  XDS = "127.0.0.1:5678",
  HOST = "127.0.0.1",
  PORT = "8080",
  SYNC_MS = "5000",
} = process.env;
if (!REGISTRY) throw new Error("set REGISTRY to the URL of the list of instances");

// It starts with what it last stored, so proxies are served even while the registry is away.
const plane = await createControlPlane({ store: fileStore(STATE), xds: { listen: XDS } });
plane.on("revision", ({ changed }) => changed.forEach(({ change, type, name }) => console.log(change, type, name)));
plane.on("proxy", ({ id, change }) => console.log(id, change));

// If other machines can reach this server, every request takes an operator's token.
const api = createApi(plane, { basePath: "/mesh", requireTokens: !HOST.startsWith("127.") });
const route = (request) =>
  /^\/mesh(\/|$)/.test(new URL(request.url).pathname)
    ? api.fetch(request)
    : new Response(`${plane.resources("Dataplane", { owner: "registry" }).length} instances; see /mesh/gui\n`);
serve({ fetch: route, hostname: HOST, port: Number(PORT) }, () => console.log("listening"));

const dataplaneOf = ({
  id,
  service,
  protocol = "http",
  address,
  port,
  appPort,
  calls = {},
  callsOn = "127.0.0.1",
}) => ({
  type: "Dataplane",
  name: id,
  networking: {
    address,
    inbound: [{ port, servicePort: appPort, tags: { "kuma.io/service": service, "kuma.io/protocol": protocol } }],
    outbound: Object.entries(calls).map(([name, local]) => ({
      address: callsOn,
      port: local,
      tags: { "kuma.io/service": name },
    })),
  },
});

async function sync() {
  const response = await fetch(REGISTRY, { signal: AbortSignal.timeout(10_000) });
  // An error's body must not pass for an empty registry, since that would delete everything.
  if (!response.ok) throw new Error(`the registry answered ${response.status}`);
  const instances = await response.json();
  const { diagnostics } = await plane.apply(instances.map(dataplaneOf), { owner: "registry", prune: true });
  for (const { resource, field, message } of diagnostics) console.log(resource ?? "", field ?? "", message);
}

for (;;) {
  await sync().catch((error) => console.log("cannot sync:", error.message));
  await sleep(Number(SYNC_MS));
}
