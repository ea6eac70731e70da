import { isIP } from "node:net";
import { field, z } from "../../policy/index.ts";

export const HTTP_FAMILY: readonly string[] = ["http", "http2", "grpc"];

const isAddress = (text: string) => isIP(text) !== 0 && !text.includes("%");

function isCidr(text: string): boolean {
  const [, address = "", bits] = /^(.+)\/(\d{1,3})$/.exec(text) ?? [];
  return isAddress(address) && Number(bits) <= (isIP(address) === 4 ? 32 : 128);
}

const isDomain = (text: string) =>
  text === "*" || (!isAddress(text) && field.hostname.safeParse(text.replace(/^\*\./, "")).success);

const VALUES = {
  IP: [isAddress, "is not an IP address; write it like 192.0.2.7 or 2001:db8::7"],
  CIDR: [isCidr, "is not a CIDR block; write it like 192.0.2.0/24"],
  Domain: [
    isDomain,
    "is not a domain; write it like example.com, or with a whole label as the wildcard, *.example.com",
  ],
} as const;

const match = z
  .object({
    type: z.enum(["Domain", "IP", "CIDR"]),
    value: z.string(),
    port: field.port.optional(),
    protocol: z.enum(["tcp", "tls", "grpc", "http", "http2", "mysql"]).default("tcp"),
  })
  .superRefine(({ type, value, port, protocol }, context) => {
    const refuse = (name: string, message: string) => context.addIssue({ code: "custom", path: [name], message });
    const [isValid, problem] = VALUES[type];
    if (!isValid(value)) refuse("value", problem);
    if (type === "Domain" && (protocol === "tcp" || protocol === "mysql"))
      refuse("protocol", `${protocol} carries no domain; use tls or http, or match an IP or a CIDR`);
    if (port === undefined && (protocol === "mysql" || (value.startsWith("*") && HTTP_FAMILY.includes(protocol))))
      refuse("port", `is missing; ${protocol === "mysql" ? "mysql" : `a wildcard with ${protocol}`} needs one`);
  });

export type Match = z.output<typeof match>;

/** Kuma's rules for one policy's list. The merge of several need not keep to them. */
function checkList(matches: readonly (Partial<Match> | null)[], context: z.RefinementCtx): void {
  const [seen, httpOn] = [new Set<string>(), new Map<number, string>()];
  for (const [index, each] of matches.entries()) {
    const { value, port, protocol = "tcp" } = each ?? {};
    const refuse = (name: string, message: string) =>
      context.addIssue({ code: "custom", path: [index, name], message });
    const key = JSON.stringify([value, port, protocol]);
    if (seen.has(key)) refuse("value", "is already listed with this port and protocol; remove one of the two");
    seen.add(key);
    if (port === undefined || !HTTP_FAMILY.includes(protocol)) continue;
    const first = httpOn.get(port) ?? protocol;
    httpOn.set(port, first);
    if (first !== protocol)
      refuse("port", `is already listed with ${first}; use that here too, since it allows the same`);
  }
}

export const conf = z.object({
  passthroughMode: z.enum(["All", "Matched", "None"]).optional(),
  appendMatch: z
    .array(match)
    // Also when an entry is invalid, so that one run reports both.
    .superRefine(checkList, { when: ({ value }) => Array.isArray(value) })
    .optional(),
});
