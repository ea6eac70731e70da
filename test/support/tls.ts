import { execFileSync } from "node:child_process";
import { createPrivateKey } from "node:crypto";
import { readFileSync } from "node:fs";
import https from "node:https";
import { issuedCertificate, loadedAuthority, newAuthority } from "../../pkg/identity/certificates.ts";
import { folderWith } from "./folder.ts";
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

/** A certificate made by OpenSSL, with the given extensions, and self-signed unless it has an issuer. */
export function opensslCertificate(
  name: string,
  extensions: string[],
  issuer?: { certificate: string; key: string },
  days = 1,
) {
  const { dir, path } = folderWith({
    "empty.cnf": "",
    ...(issuer && { "ca.crt": issuer.certificate, "ca.key": issuer.key }),
  });
  const run = (line: string) => execFileSync("openssl", line.split(" "), { cwd: dir, stdio: "pipe" });
  const added = extensions.map((extension) => ` -addext ${extension}`).join("");
  run(
    `req -config empty.cnf -x509 -days ${days} -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=${name} -keyout key -out crt${added}${issuer ? " -CA ca.crt -CAkey ca.key" : ""}`,
  );
  return { certificate: readFileSync(path("crt"), "utf8"), key: readFileSync(path("key"), "utf8") };
}

export const CA_EXTENSIONS = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"];
