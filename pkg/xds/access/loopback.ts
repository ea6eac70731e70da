import { BlockList, isIP } from "node:net";
import { hostAndPort } from "../../envoy/bootstrap.ts";

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** Whether only this machine can reach a host, or a `host:port`. Of names, only `localhost` counts: others may resolve to anything. */
export function isLoopback(address: string): boolean {
  const host = hostAndPort(address)?.host ?? address;
  const family = isIP(host);
  return family === 0 ? host.toLowerCase() === "localhost" : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}

/** Throws if listening on the address would let strangers in, unless that is wanted. */
export function checkExposure(
  address: string,
  { tls, authenticated, insecure }: { tls: boolean; authenticated: boolean; insecure: boolean | undefined },
): void {
  if (insecure || (tls && authenticated) || isLoopback(address)) return;
  const lacking = [!tls && "TLS", !authenticated && "authentication"].filter(Boolean).join(" and ");
  const fix = tls ? "give `authenticate`" : "give --tls-cert and --tls-key (in code, `tls`)";
  throw new Error(
    `refusing to listen on ${address} without ${lacking}, since other machines can reach it; ${fix}, listen on 127.0.0.1, or accept the risk with --insecure (\`insecure\`)`,
  );
}
