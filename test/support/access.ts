// Certificates for the control plane's own ports, and clients that carry credentials.
import { generateKeyPairSync, randomBytes, sign } from "node:crypto";
import { isIP } from "node:net";
import * as grpc from "@grpc/grpc-js";
import { onTestFinished } from "vitest";
import { keyPem, loadedAuthority, newAuthority } from "../../pkg/identity/certificates.ts";
import { bits, element, objectId, octets, sequence, time } from "../../pkg/identity/der.ts";
import { adsClient, type AdsClientOptions } from "./ads-client.ts";
import { folderWith } from "./folder.ts";
import { HOST } from "./network.ts";

export const SERVER_NAME = "mesh.test";

/** A new CA, and a server's certificate from it for these host names and IPv4 addresses, as text and as files. */
export async function serverCertificates(names = [SERVER_NAME, HOST]) {
  const authority = loadedAuthority(await newAuthority("test", 3600));
  const { publicKey, privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
  const algorithm = sequence(objectId("1.2.840.10045.4.3.2"));
  const altNames = names.map((name) =>
    isIP(name) ? element(0x87, Buffer.from(name.split(".").map(Number))) : element(0x82, Buffer.from(name)),
  );
  const body = sequence(
    element(0xa0, element(0x02, Buffer.from([2]))),
    element(0x02, Buffer.from([1]), randomBytes(8)),
    algorithm,
    authority.subject,
    sequence(time(Date.now() - 60_000), time(authority.expires)),
    sequence(element(0x31, sequence(objectId("2.5.4.3"), element(0x0c, Buffer.from("server"))))),
    publicKey.export({ type: "spki", format: "der" }),
    element(0xa3, sequence(sequence(objectId("2.5.29.17"), octets(sequence(...altNames))))),
  );
  const der = sequence(body, algorithm, bits(sign("sha256", body, authority.key))).toString("base64");
  const cert = `-----BEGIN CERTIFICATE-----\n${der.replaceAll(/.{1,64}/g, "$&\n")}-----END CERTIFICATE-----\n`;
  const [caCert, key] = [authority.chain, keyPem(privateKey)];
  const { dir, path } = folderWith({ "ca.pem": caCert, "cert.pem": cert, "key.pem": key });
  return {
    caCert,
    cert,
    key,
    dir,
    caFile: path("ca.pem"),
    tls: { certFile: path("cert.pem"), keyFile: path("key.pem") },
  };
}

export interface Credentials {
  /** Without this, plaintext. */
  caCert?: string;
  token?: string;
}

/** Options that give a gRPC client a connection of its own, with these credentials. */
export function credentialOptions(xds: string, { caCert, token }: Credentials): grpc.ClientOptions {
  const channelOverride = new grpc.Channel(
    xds,
    caCert === undefined ? grpc.credentials.createInsecure() : grpc.credentials.createSsl(Buffer.from(caCert)),
    { "grpc.use_local_subchannel_pool": 1, "grpc.enable_http_proxy": 0, "grpc.ssl_target_name_override": SERVER_NAME },
  );
  onTestFinished(() => channelOverride.close());
  const addToken: grpc.Interceptor = (options, nextCall) =>
    new grpc.InterceptingCall(nextCall(options), {
      start(metadata, listener, next) {
        if (token !== undefined) metadata.set("authorization", `Bearer ${token}`);
        next(metadata, listener);
      },
    });
  return { channelOverride, interceptors: [addToken] };
}

export const securedClient = (options: AdsClientOptions & Credentials) =>
  adsClient({ ...options, channelOptions: credentialOptions(options.xds, options) });

/** Asks for everything, and gives the name of the status that ends the stream, and how many replies came first. */
export async function outcome(options: AdsClientOptions & Credentials) {
  const client = securedClient(options);
  client.subscribe("clusters");
  client.subscribe("listeners");
  const { code, details } = await client.ended;
  return { status: grpc.status[code], details, replies: client.replies.length };
}

/** The reply to either CSDS method as raw text, or the name of the status that it failed with. */
export function csds(xds: string, credentials: Credentials, method = "FetchClientStatus") {
  const client = new grpc.Client(xds, grpc.credentials.createInsecure(), credentialOptions(xds, credentials));
  return new Promise<string>((resolve) => {
    client.makeUnaryRequest(
      `/envoy.service.status.v3.ClientStatusDiscoveryService/${method}`,
      () => Buffer.alloc(0),
      (bytes) => bytes.toString("latin1"),
      {},
      (error, text) => resolve(error ? grpc.status[error.code] : text!),
    );
  });
}
