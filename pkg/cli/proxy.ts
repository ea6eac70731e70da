// The flags that `agent` and `bootstrap` share: which proxy it is, and how it reaches the control plane.
import type { CredentialFile } from "../agent/credentials.ts";
import { readTemplate, type FilledTemplate } from "../agent/template.ts";
import { claimsOf } from "../agent/token.ts";
import { certificatesIn, pemOf } from "../identity/certificates.ts";
import { isLoopback } from "../xds/access/loopback.ts";
import { fromFile, tokenIn } from "./credentials.ts";
import { keyAndValue } from "./flags.ts";
import { UsageError } from "./output.ts";

export interface ProxyFlags {
  proxy?: string;
  dataplane?: string;
  dataplaneVar?: string[];
  xds: string;
  zone?: string;
  admin?: string;
  sotw?: boolean;
  caCert?: string;
  serverName?: string;
  tokenFile?: string;
}

/** The proxy's id, and its Dataplane if it brings one. */
export async function chosenProxy(flags: ProxyFlags): Promise<{ id: string } & Partial<FilledTemplate>> {
  const { proxy, dataplane, dataplaneVar = [] } = flags;
  if (dataplane !== undefined && proxy === undefined)
    return readTemplate(dataplane, new Map(dataplaneVar.map((pair) => keyAndValue("-v", pair))));
  if (dataplane !== undefined || proxy === undefined)
    throw new UsageError("give either --dataplane FILE, to register a proxy, or --proxy ID, for one that is defined");
  if (dataplaneVar.length > 0) throw new UsageError("-v fills the template of --dataplane; remove it, or give that");
  return { id: proxy };
}

/** The certificates alone, as the CA's key may be in the same file. */
export function caCertificates(text: string): string {
  const certificates = certificatesIn(text);
  if (text.split("-----BEGIN CERTIFICATE").length - 1 > certificates.length)
    throw new Error("a certificate is cut short; give the whole file");
  return pemOf(certificates);
}

/** Above all, an operator's token must not be handed to a proxy's host. */
async function proxyToken(path: string, id: string): Promise<string> {
  const token = await tokenIn(path);
  const subject = claimsOf(token)?.subject;
  if (subject === undefined || subject === `proxy:${id}` || subject.startsWith("workload:")) return token;
  throw new Error(
    `the token in ${path} is for ${subject.replace(":", " ")}; get one with \`meshloom token --proxy ${id}\``,
  );
}

async function credentialFile(
  path: string | undefined,
  read: (path: string) => Promise<string>,
): Promise<CredentialFile | undefined> {
  return path === undefined ? undefined : { path, initial: await read(path), read: () => read(path) };
}

export async function credentialFiles({ xds, caCert, serverName, tokenFile }: ProxyFlags, id: string) {
  if (caCert === undefined && serverName !== undefined)
    throw new UsageError("--server-name has no effect without TLS; add --ca-cert");
  if (caCert === undefined && tokenFile !== undefined && !isLoopback(xds))
    throw new UsageError(`the token would be sent to ${xds} in the clear; add --ca-cert`);
  return {
    caCert: await credentialFile(caCert, (path) => fromFile("--ca-cert", path, caCertificates)),
    token: await credentialFile(tokenFile, (path) => proxyToken(path, id)),
  };
}
