import { resolve } from "node:path";
import { envoyBootstrap } from "../../envoy/bootstrap.ts";
import { grpcBootstrap } from "../../generate/grpc/bootstrap.ts";
import { certificatesIn, pemOf } from "../../identity/certificates.ts";
import { claimedSubject } from "../../identity/tokens.ts";
import { isLoopback } from "../../xds/access/loopback.ts";
import { fromFile, tokenIn } from "../credentials.ts";
import { note, printJson, UsageError } from "../output.ts";

interface Options {
  proxy: string;
  xds: string;
  zone?: string;
  admin?: string;
  sotw?: boolean;
  grpc?: boolean;
  caCert?: string;
  serverName?: string;
  tokenFile?: string;
}

/** The format (gRFCs A65 and A97) names files, which the client reads and reads again. */
function forGrpc({ proxy: id, xds, zone, admin, caCert, serverName, tokenFile }: Options): object {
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

async function forEnvoy({ proxy: id, xds, zone, admin, sotw, caCert, serverName, tokenFile }: Options) {
  if (caCert === undefined && serverName !== undefined)
    throw new UsageError("--server-name has no effect without TLS; add --ca-cert");
  if (caCert === undefined && tokenFile !== undefined && !isLoopback(xds))
    throw new UsageError(`the token would be sent to ${xds} in the clear; add --ca-cert`);
  // The certificates alone, as the CA's key may be in the same file.
  const tls =
    caCert === undefined
      ? undefined
      : { caCert: await fromFile("--ca-cert", caCert, (text) => pemOf(certificatesIn(text))), serverName };
  const token = tokenFile === undefined ? undefined : await tokenIn(tokenFile);
  // Above all, an operator's token must not be handed to a proxy's host.
  const subject = token && claimedSubject(token);
  if (subject && subject !== `proxy:${id}`)
    throw new Error(
      `the token in ${tokenFile} is for ${subject.replace(":", " ")}; get one with \`meshloom token --proxy ${id}\``,
    );
  return envoyBootstrap({ id, xds, zone, admin, mode: sotw ? "sotw" : "delta", tls, token });
}

export default async function bootstrap(options: Options): Promise<number> {
  printJson(options.grpc ? forGrpc(options) : await forEnvoy(options));
  return 0;
}
