import { createPrivateKey } from "node:crypto";
import https from "node:https";
import { issuedCertificate, loadedAuthority, newAuthority } from "../../pkg/identity/certificates.ts";
import { HOST } from "./network.ts";
import { policy } from "./resources.ts";

/** A CA of the test's own. `issue` takes URIs. */
export async function testAuthority(rsaBits?: number) {
  const pair = await newAuthority("test", 3600, rsaBits);
  const issue = (uris: string[], options = {}) => {
    const { certificate: cert, key } = issuedCertificate(loadedAuthority(pair), uris, 600, options);
    return { cert, key };
  };
  return { ...pair, issue };
}

export const secret = (name: string, text: string) => ({ type: "Secret", name, data: btoa(text) });

export function mtlsMesh(backend: object = {}, name = "default") {
  return {
    type: "Mesh",
    name,
    skipCreatingInitialPolicies: ["*"],
    mtls: { enabledBackend: "ca", backends: [{ name: "ca", type: "builtin", ...backend }] },
  };
}

export const providedBy = ({ certificate, key }) => ({
  type: "provided",
  conf: { cert: { inlineString: certificate }, key: { inlineString: key } },
});

export const permission = (name: string, ...from: [targetRef: object, action: string][]) =>
  policy("MeshTrafficPermission", name, {
    from: from.map(([targetRef, action]) => ({ targetRef, default: { action } })),
  });

export const ALLOW_ALL = permission("all", [{ kind: "Mesh" }, "Allow"]);

/** The status of a request made straight to an inbound, or "refused". It does not check the server. */
export function tlsGet(port: number, options: https.RequestOptions = {}) {
  return new Promise<number | "refused">((resolve) => {
    https
      .get({ host: HOST, port, agent: false, rejectUnauthorized: false, ...options }, (response) =>
        resolve(response.resume().statusCode!),
      )
      .on("error", () => resolve("refused"));
  });
}

/** A line from the middle of a key, in the forms that it could leak in. */
export function tracesOf(key: string): string[] {
  const line = String(createPrivateKey(key).export({ type: "pkcs8", format: "pem" })).split("\n")[2];
  return [line.slice(0, 24), btoa(key).slice(150, 180)];
}
