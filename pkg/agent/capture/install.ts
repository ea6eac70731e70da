// Puts the capture rules into this network namespace, and takes them out.
import { spawnSync } from "node:child_process";
import { captureTable, DELETE_TABLE, LOCAL_ROUTES, VIPS, type CaptureSettings } from "./rules.ts";

export const PACKAGES = { nft: "nftables", ip: "iproute2" };

/** The protocol and the metric keep our routes apart from any other for the same addresses. */
const OUR_ROUTES = "table local protocol 156 metric 15001";

function run(program: keyof typeof PACKAGES, args: string, input = ""): string {
  const { error, status, stdout, stderr } = spawnSync(program, args.split(" "), {
    input,
    encoding: "utf8",
    env: { PATH: process.env.PATH, LC_ALL: "C" },
  });
  if (status === 0) return stdout;
  if (status === null && error)
    throw new Error(`cannot run ${program} (${error.message}); install ${PACKAGES[program]}, and have it on PATH`);
  if (stderr.includes("Operation not permitted"))
    throw new Error("changing this network namespace needs the capability CAP_NET_ADMIN; run this as root");
  const needs = program === "nft" ? "\nIt needs nftables 1.0 or newer, and a kernel with nf_tables, NAT and fib." : "";
  throw new Error(`${program} failed: ${stderr.trim()}${needs}`);
}

/** Where IPv6 is turned off, a route for it cannot be added. The rules cover it all the same. */
const hasIpv6 = () => run("ip", "address show dev lo").includes("inet6");

export const routeCommands = (withIpv6: boolean): string[] =>
  [...LOCAL_ROUTES.IPv4, ...(withIpv6 ? LOCAL_ROUTES.IPv6 : [])].map((to) => `route replace local ${to} ${OUR_ROUTES}`);

export function installCapture(settings: CaptureSettings): void {
  if (!run("ip", "link show dev lo up"))
    throw new Error("the loopback interface is down, and the proxy needs it; run `ip link set lo up`");
  if (run("ip", `address show to ${VIPS}`))
    throw new Error(`this machine has an address in ${VIPS}, which the virtual IPs need; move it to another network`);
  // The table goes first, since without its guard the routes would make a virtual IP reach this machine's own ports.
  run("nft", "-f -", captureTable(settings));
  run("ip", "-batch -", routeCommands(hasIpv6()).join("\n"));
}

export function uninstallCapture(): void {
  run("nft", "--check -f -", DELETE_TABLE);
  for (const family of hasIpv6() ? ["-4", "-6"] : ["-4"]) run("ip", `${family} route flush ${OUR_ROUTES}`);
  run("nft", "-f -", DELETE_TABLE);
}
