import { resolve } from "node:path";
import { envoyBootstrap } from "../../envoy/bootstrap.ts";
import { grpcBootstrap } from "../../generate/grpc/bootstrap.ts";
import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import { parsedDocument } from "../../model/parse.ts";
import type { Document } from "../../model/yaml.ts";
import { traced } from "../../sources/catalog.ts";
import { note, printJson, reported, UsageError } from "../output.ts";
import { chosenProxy, credentialFiles, type ProxyFlags } from "../proxy.ts";

/** The format (gRFCs A65 and A97) names files, which the client reads and reads again. */
function forGrpc({ dataplane, xds, zone, admin, caCert, serverName, tokenFile }: ProxyFlags, id: string): object {
  if (dataplane !== undefined)
    throw new UsageError("--dataplane is for Envoy; define a gRPC client's Dataplane, and name it with --proxy");
  if (admin !== undefined) throw new UsageError("a gRPC client has no admin interface; remove --admin, or --grpc");
  if (serverName !== undefined)
    throw new UsageError("a gRPC client always verifies the host that it dials; put the name in --xds instead");
  const plain = grpcBootstrap({ id, xds, zone });
  if (caCert === undefined) {
    if (tokenFile !== undefined) throw new UsageError("a gRPC client sends a token only over TLS; add --ca-cert");
    return plain;
  }
  const credentials = {
    channel_creds: [{ type: "tls", config: { ca_certificate_file: resolve(caCert) } }],
    ...(tokenFile !== undefined && {
      call_creds: [{ type: "jwt_token_file", config: { jwt_token_file: resolve(tokenFile) } }],
    }),
  };
  note(
    "grpc-js cannot use this bootstrap; other gRPC libraries may need GRPC_EXPERIMENTAL_XDS_BOOTSTRAP_CALL_CREDS=true to send a token",
  );
  return { ...plain, xds_servers: plain.xds_servers.map((server) => Object.assign(server, credentials)) };
}

async function forEnvoy(flags: ProxyFlags, id: string, dataplane: object | undefined) {
  const { xds, zone, admin, sotw, serverName } = flags;
  const { caCert, token } = await credentialFiles(flags, id);
  const tls = caCert && { caCert: caCert.initial, serverName };
  const mode = sotw ? "sotw" : "delta";
  return envoyBootstrap({ id, xds, zone, admin, mode, tls, token: token?.initial, dataplane, health: true });
}

function dataplaneDiagnostics(document: Document) {
  const parsed = parsedDocument(document.value, new Map([[DATAPLANE.name, DATAPLANE]]));
  return parsed.findings.map((finding) => traced(finding, { owner: "--dataplane", document, parsed }));
}

export default async function bootstrap(options: ProxyFlags & { grpc?: boolean }): Promise<number> {
  const { id, document } = await chosenProxy(options);
  if (document && reported(dataplaneDiagnostics(document)) !== 0) return 1;
  printJson(options.grpc ? forGrpc(options, id) : await forEnvoy(options, id, document?.value));
  return 0;
}
