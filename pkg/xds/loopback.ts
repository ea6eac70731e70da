import { BlockList, isIP } from "node:net";
import { hostAndPort } from "../envoy/bootstrap.ts";

const LOOPBACK = new BlockList();
LOOPBACK.addSubnet("127.0.0.0", 8);
LOOPBACK.addAddress("::1", "ipv6");

/** Whether only this machine can reach a host, or a `host:port`. Of names, only `localhost` counts: others may resolve to anything. */
export function isLoopback(address: string): boolean {
  const host = hostAndPort(address)?.host ?? address;
  const family = isIP(host);
  return family === 0 ? host.toLowerCase() === "localhost" : LOOPBACK.check(host, family === 4 ? "ipv4" : "ipv6");
}
