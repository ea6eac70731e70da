// `meshloom transparent-proxy` alone. Plain servers stand where the proxy would listen.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { inboundUdpAddress, outboundUdpSocket } from "../../pkg/model/addresses.ts";
import { describeWithNamespaces, MESHLOOM, startNetwork, type Host } from "../support/namespaces.ts";
import { tcpCall, tcpEcho, udpCall, udpEcho } from "../support/probes.ts";
import { project } from "../support/project.ts";
import { until } from "../support/wait.ts";

const capture = (host: Host, line: string) => host.meshloom("transparent-proxy", ...line.split(" "));
const stateOf = (host: Host) => host.sh("nft list ruleset; ip route show table all dev lo; ip address show dev lo");

test("a flag's value that is no port, uid or address is refused, and never printed as a rule", async () => {
  const { run } = project();
  const refusals = {
    "--exclude-inbound-ports=22}accept;flush": '--exclude-inbound-ports: "22}accept;flush" is not a port',
    "--exclude-outbound-ports=65536": "write a number from 1 to 65535",
    "--exclude-outbound-ports=90-80": "write 80-90",
    "--exclude-outbound-ips=10.0.0.0/33": "is not a CIDR block",
    "--exclude-outbound-ports-for-uids=tcp::5": "is not [[PROTOCOL:]PORTS:]UIDS",
    "--proxy-uid=envoy": '"envoy" is not a uid',
    "--redirect-inbound-port=15001": "must differ",
  };
  for (const [flag, message] of Object.entries(refusals)) {
    const result = await run(...(MESHLOOM as [string, string]), "transparent-proxy", "print", flag);
    expect(result).toMatchObject({ code: 2, stdout: "", stderr: expect.stringContaining(message) });
  }
});

describeWithNamespaces("the capture rules", () => {
  test("can be installed again, and uninstalling leaves the namespace as it was, with others' rules", async () => {
    const { hub } = await startNetwork();
    await hub.sh("nft add table inet theirs; ip route add local 240.0.0.0/6 dev lo");
    const before = await stateOf(hub);
    expect(await capture(hub, "install")).toMatchObject({ status: 0 });
    const installed = await stateOf(hub);
    expect(installed).toMatch(/table inet theirs[^]*table inet meshloom/);
    expect(await capture(hub, "install --exclude-inbound-ports 20-30,22,25-40")).toMatchObject({ status: 0 });
    expect(await stateOf(hub)).toContain("20-40");
    await capture(hub, "install");
    expect(await stateOf(hub)).toBe(installed);
    for (const _ of [1, 2]) {
      expect(await capture(hub, "uninstall")).toMatchObject({ status: 0 });
      expect(await stateOf(hub)).toBe(before);
    }
    // What `print` gives is what `install` loads.
    hub.write("printed.nft", (await capture(hub, "print")).stdout);
    expect(installed).toContain(await hub.sh("nft -f printed.nft; nft list ruleset"));
  });

  test("say what is missing, and then change nothing", async () => {
    const { hub } = await startNetwork();
    const before = await stateOf(hub);
    await hub.sh("mkdir bin; ln -s $(command -v ip) bin/ip");
    const install = [...MESHLOOM, "transparent-proxy", "install"];
    expect((await hub.run("env", "PATH=bin", ...install)).stderr).toContain("install nftables");
    expect((await hub.run("env", "PATH=none", ...install)).stderr).toContain("install iproute2");
    const unprivileged = await hub.run("setpriv", "--bounding-set=-net_admin", ...install);
    expect(unprivileged).toMatchObject({ status: 1, stderr: expect.stringContaining("CAP_NET_ADMIN") });
    await hub.sh("ip address add 242.0.0.9/32 dev eth0");
    expect((await hub.run(...install)).stderr).toContain("has an address in 240.0.0.0/6");
    expect(await stateOf(hub)).toBe(before);
  });

  test("can be installed without root, in a user namespace", async () => {
    const { hub } = await startNetwork();
    const script = 'ip link set lo up; "$0" "$1" transparent-proxy install';
    expect(await hub.run("unshare", "-rn", "sh", "-ec", script, ...MESHLOOM)).toMatchObject({ status: 0 });
  });

  test("send a datagram to the socket that the control plane has Envoy bind, whatever its port", async () => {
    const network = await startNetwork();
    const [{ hub }, app] = [network, await network.addHost("app")];
    await capture(app, "install");
    for (const port of [1, 53, 4095, 4096, 8125, 15_001, 40_000, 63_541, 65_535]) {
      const socket = outboundUdpSocket("241.200.3.4", port);
      await udpEcho(app, `out ${port}`, socket.port, socket.address);
      await udpEcho(app, `in ${port}`, 15_006, inboundUdpAddress("IPv4", port));
      expect(socket.port).not.toBe(port);
      expect(await udpCall(app, port, "241.200.3.4", { waitMs: 10_000 })).toBe(`out ${port}:hi`);
      expect(await udpCall(hub, port, app.address, { waitMs: 10_000 })).toBe(`in ${port}:hi`);
    }
  });

  test("close every port while no proxy runs, in both families and over UDP, but for what is excluded", async () => {
    const network = await startNetwork();
    const [{ hub }, app, friend] = [network, await network.addHost("app"), await network.addHost("friend")];
    const datagrams = await udpEcho(app, "app", 8080, "::");
    await Promise.all([tcpEcho(app, "app", 8080), tcpEcho(app, "ssh", 22), udpEcho(app, "ssh", 22, "::")]);
    const calls = (from: Host, port: number) =>
      Promise.all([app.address, app.address6].flatMap((to) => [tcpCall(from, port, to), udpCall(from, port, to)]));
    await until(async () => expect(await calls(hub, 8080)).toEqual(Array(4).fill("app:hi")));

    await capture(app, `install --exclude-inbound-ports 22 --exclude-inbound-ips ${friend.address},${friend.address6}`);
    datagrams.received.length = 0;
    const broadcaster = await hub.bind();
    broadcaster.setBroadcast(true);
    broadcaster.send("to all", 8080, "192.0.2.255");
    expect(await calls(hub, 8080)).toEqual(Array(4).fill("closed"));
    expect(datagrams.received).toEqual([]);
    await until(async () => expect(await calls(hub, 22)).toEqual(Array(4).fill("ssh:hi")));
    await until(async () => expect(await calls(friend, 8080)).toEqual(Array(4).fill("app:hi")));
  });

  test("send the workload's calls to the proxy, but for local ones, the proxy's own and what is excluded", async () => {
    const network = await startNetwork();
    const [{ hub }, app, friend] = [network, await network.addHost("app"), await network.addHost("friend")];
    for (const port of [53, 80, 81]) for (const host of [hub, app, friend]) await tcpEcho(host, host.name, port);
    await Promise.all([
      tcpEcho(app, "proxy", 16_001),
      tcpEcho(app, "dns", 15_053),
      udpEcho(app, "dns", 15_053, "127.0.0.1"),
    ]);
    const install = "install --redirect-outbound-port 16001 --exclude-outbound-ports 81";
    const calls = (port: number, ...to: string[]) => Promise.all(to.map((each) => tcpCall(app, port, each)));

    await capture(app, `${install} --exclude-outbound-ips ${friend.address}`);
    expect(await calls(80, hub.address, hub.address6, "241.0.0.1")).toEqual(Array(3).fill("proxy:hi"));
    expect(await calls(80, app.address, "127.0.0.1", friend.address)).toEqual(["app:hi", "app:hi", "friend:hi"]);
    expect(await calls(81, hub.address, hub.address6, "241.0.0.1")).toEqual(["hub:hi", "hub:hi", "proxy:hi"]);
    expect(await calls(53, hub.address, "127.0.0.1", "241.0.0.1")).toEqual(["dns:hi", "dns:hi", "proxy:hi"]);
    await until(async () => (await udpCall(app, 53, hub.address)) === "dns:hi");
    expect(await calls(16_001, "127.0.0.1", "::1", app.address)).toEqual(Array(3).fill("closed"));

    await capture(app, `${install} --ip-family-mode ipv4 --exclude-outbound-ports-for-uids tcp:53:0-5`);
    expect([await calls(80, hub.address, hub.address6), await calls(53, hub.address)]).toEqual([
      ["proxy:hi", "hub:hi"],
      ["hub:hi"],
    ]);

    await capture(app, "install --proxy-uid 0");
    expect(await calls(80, hub.address, hub.address6, "241.0.0.1")).toEqual(["hub:hi", "hub:hi", "closed"]);
  });
});

describeWithNamespaces("a test's namespaces", () => {
  test("end, with all that runs in them, when the process that holds them is killed", async () => {
    const init = join(import.meta.dirname, "../support/namespace-init.mjs");
    const script = `const child = require("child_process").spawn("unshare", ["-npf", "--kill-child", process.execPath, ${JSON.stringify(init)}], { stdio: ["ignore", "ignore", "ignore", "ipc"] });
      child.on("message", () => console.log(child.pid));`;
    const holder = spawn(process.execPath, ["-e", script]);
    const pid = Number(String(await once(holder.stdout, "data")));
    expect(existsSync(`/proc/${pid}/ns/net`)).toBe(true);
    holder.kill("SIGKILL");
    await until(() => !existsSync(`/proc/${pid}/ns/net`));
  });
});
