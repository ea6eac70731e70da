import { installCapture, routeCommands, uninstallCapture } from "../../agent/capture/install.ts";
import { captureTable, type CaptureSettings, type Range, type UidExclusion } from "../../agent/capture/rules.ts";
import { cidr, type Cidr } from "../../model/addresses.ts";
import { quoted } from "../../model/diagnostic.ts";
import { note, print, UsageError } from "../output.ts";

interface Options {
  operands: string[];
  proxyUid: string | number;
  redirectInboundPort: string | number;
  redirectOutboundPort: string | number;
  redirectDnsPort: string | number;
  ipFamilyMode: CaptureSettings["ipFamilyMode"];
  excludeInboundPorts?: string[];
  excludeOutboundPorts?: string[];
  excludeInboundIps?: string[];
  excludeOutboundIps?: string[];
  excludeOutboundPortsForUids?: string[];
}

const PORT = { noun: "port", least: 1, most: 65_535 };
const UID = { noun: "uid", least: 0, most: 2 ** 32 - 2 };

const itemsOf = (lists: readonly string[] = []) => lists.flatMap((list) => list.split(/[\s,]+/)).filter(Boolean);

function numberOf(flag: string, text: string | number, { noun, least, most }: typeof PORT): number {
  if (/^\d+$/.test(String(text)) && Number(text) >= least && Number(text) <= most) return Number(text);
  throw new UsageError(`${flag}: ${quoted(String(text))} is not a ${noun}; write a number from ${least} to ${most}`);
}

function rangesOf(flag: string, lists: readonly string[] | undefined, limits: typeof PORT): Range[] {
  return itemsOf(lists).map((item) => {
    const [, from = item, to = item] = /^(\d+)-(\d+)$/.exec(item) ?? [];
    const [first, last] = [numberOf(flag, from, limits), numberOf(flag, to, limits)];
    if (first > last) throw new UsageError(`${flag}: ${item} runs backwards; write ${last}-${first}`);
    return [first, last];
  });
}

function blocksOf(flag: string, lists: readonly string[] | undefined): Cidr[] {
  return itemsOf(lists).map((item) => {
    const { data, error } = cidr.safeParse(item);
    if (error) throw new UsageError(`${flag}: ${error.issues[0]?.message}`);
    return data;
  });
}

/** Kuma's `[[protocol:]ports:]uids`, in which `*` is any protocol or any port. */
function uidExclusionOf(text: string): UidExclusion {
  const flag = "--exclude-outbound-ports-for-uids";
  const [uids = "", ports = "*", protocol = "*", extra] = text.split(":").toReversed();
  if (extra !== undefined || !/^(tcp|udp|\*)$/.test(protocol) || [uids, ports].some((part) => !itemsOf([part])[0]))
    throw new UsageError(`${flag}: ${quoted(text)} is not [[PROTOCOL:]PORTS:]UIDS; write it like tcp:443:1000 or 1000`);
  return {
    protocol: protocol === "tcp" || protocol === "udp" ? protocol : undefined,
    ports: ports === "*" ? [] : rangesOf(flag, [ports], PORT),
    uids: rangesOf(flag, [uids], UID),
  };
}

function settingsOf(options: Options): CaptureSettings {
  const redirectInboundPort = numberOf("--redirect-inbound-port", options.redirectInboundPort, PORT);
  const redirectOutboundPort = numberOf("--redirect-outbound-port", options.redirectOutboundPort, PORT);
  const redirectDnsPort = numberOf("--redirect-dns-port", options.redirectDnsPort, { ...PORT, least: 0 });
  if (new Set([redirectInboundPort, redirectOutboundPort, redirectDnsPort]).size < 3)
    throw new UsageError(`the two redirect ports must differ from each other, and from ${redirectDnsPort} for DNS`);
  return {
    proxyUid: numberOf("--proxy-uid", options.proxyUid, UID),
    redirectInboundPort,
    redirectOutboundPort,
    redirectDnsPort,
    ipFamilyMode: options.ipFamilyMode,
    excludeInboundPorts: rangesOf("--exclude-inbound-ports", options.excludeInboundPorts, PORT),
    excludeOutboundPorts: rangesOf("--exclude-outbound-ports", options.excludeOutboundPorts, PORT),
    excludeInboundIps: blocksOf("--exclude-inbound-ips", options.excludeInboundIps),
    excludeOutboundIps: blocksOf("--exclude-outbound-ips", options.excludeOutboundIps),
    excludeOutboundPortsForUids: (options.excludeOutboundPortsForUids ?? []).map(uidExclusionOf),
  };
}

export default function transparentProxy(options: Options): number {
  const [action = ""] = options.operands;
  const settings = settingsOf(options);
  if (action === "print") {
    print([captureTable(settings), ...routeCommands(true).map((command) => `# ip ${command}`)].join("\n"));
  } else if (action === "install") {
    installCapture(settings);
    note(`This network namespace's traffic now goes through the proxy that runs as uid ${settings.proxyUid}.`);
  } else if (action === "uninstall") {
    uninstallCapture();
    note("This network namespace's traffic is not captured.");
  } else throw new UsageError(`${quoted(action)} is not an action; write install, uninstall or print`);
  return 0;
}
