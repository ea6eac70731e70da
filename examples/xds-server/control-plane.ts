// A whole control plane. Envoy proxies TCP from one port to the backends that the last line of input names.
//   npx jiti control-plane.ts 127.0.0.1:18000 127.0.0.1:10000 envoy.json
import { writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { adsSource, createXdsServer, envoyBootstrap, socketAddress, typed, type XdsResources } from "meshloom/xds";

const [xdsAt = "127.0.0.1:18000", proxyAt = "127.0.0.1:10000", bootstrapFile = "envoy.json"] = process.argv.slice(2);
const addressOf = (text: string) => socketAddress(text.split(":")[0] ?? "", Number(text.split(":")[1]));

function resources(backends: string[]): XdsResources {
  const lbEndpoints = backends.map((backend) => ({ endpoint: { address: addressOf(backend) } }));
  const typedConfig = typed("envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", {
    statPrefix: "app",
    cluster: "app",
  });
  return {
    clusters: [{ name: "app", type: "EDS", edsClusterConfig: { edsConfig: adsSource() } }],
    endpoints: [{ clusterName: "app", endpoints: [{ lbEndpoints }] }],
    listeners: [
      { name: "app", address: addressOf(proxyAt), filterChains: [{ filters: [{ name: "tcp", typedConfig }] }] },
    ],
  };
}

const server = createXdsServer();
server.on("connect", ({ node }) => console.log(`${node.id} connected`));
server.publish("edge", resources([]));
writeFileSync(bootstrapFile, JSON.stringify(envoyBootstrap({ id: "edge", xds: await server.listen(xdsAt) })));
console.log(`Run "envoy -c ${bootstrapFile}", then type backends such as: 127.0.0.1:8080 127.0.0.1:8081`);

for await (const line of createInterface(process.stdin)) {
  try {
    await server.acknowledged(server.publish("edge", resources(line.match(/\S+/g) ?? [])));
    console.log(`accepted: ${line}`);
  } catch (error) {
    console.log(`refused: ${String(error)}`);
  }
}
await server.close();
