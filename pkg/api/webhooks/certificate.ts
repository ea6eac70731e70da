// The certificate that the control plane serves, and the CA by which the API server and the sidecars trust it.
import { isIP } from "node:net";
import ipaddr from "ipaddr.js";
import { z } from "zod";
import { loadedAuthority, newAuthority, serverCertificate, type Authority } from "../../identity/certificates.ts";
import { errorText } from "../../model/diagnostic.ts";
import type { Store } from "../../sources/stores/store.ts";
import type { TlsPair, WatchedTls } from "../../xds/access/tls-files.ts";

const RECORD = "ServerAuthority";
const DAY_SECONDS = 86_400;
/** Every running Pod holds a copy of the CA, so it is the certificates under it that are renewed. */
const CA_SECONDS = 100 * 365 * DAY_SECONDS;
const CERTIFICATE_SECONDS = 90 * DAY_SECONDS;
const RENEW_MS = DAY_SECONDS * 1000;

const record = z.object({ certificate: z.string(), key: z.string() });

const freshAuthority = () => newAuthority("control-plane.meshloom.io", CA_SECONDS);

interface OwnTls extends WatchedTls {
  readonly caCert: string;
  /** Takes the replicas' CA from the store, or gives them this one. Until then nobody trusts it, and only health checks are served. */
  adopt(store: Pick<Store, "create">): Promise<void>;
}

/** Issues itself a certificate for these hosts, and again every day until the signal aborts. */
export async function ownTls(hosts: readonly string[], signal: AbortSignal): Promise<OwnTls> {
  const candidate = await freshAuthority();
  const names = hosts.map((host) => (isIP(host) ? Uint8Array.from(ipaddr.parse(host).toByteArray()) : host));
  const listeners: ((pair: TlsPair) => void)[] = [];
  let authority: Authority = loadedAuthority(candidate);
  let current: TlsPair;
  function renew(): void {
    const { certificate: cert, key } = serverCertificate(authority, names, CERTIFICATE_SECONDS);
    current = { cert, key };
    for (const listener of listeners) listener(current);
  }
  renew();
  const timer = setInterval(renew, RENEW_MS).unref();
  signal.addEventListener("abort", () => clearInterval(timer));

  return {
    get current() {
      return current;
    },
    get caCert() {
      return authority.chain;
    },
    async adopt(store) {
      const stored = await store.create(RECORD, candidate);
      try {
        authority = loadedAuthority(record.parse(stored));
      } catch (error) {
        throw new Error(`cannot use the store's record ${RECORD}: ${errorText(error)}`, { cause: error });
      }
      renew();
    },
    onChange: (listener) => void listeners.push(listener),
    // Three servers share it.
    close() {},
  };
}
