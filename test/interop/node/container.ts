// Stands in for a container runtime. Every image is the machine's /usr and /etc, read-only, with this checkout's
// `meshloom` and Envoy on the PATH. There are no cgroups and no seccomp, so resource limits do nothing.
import { execFile } from "node:child_process";
import { chmodSync, mkdirSync, mkdtempSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { ENVOY } from "../../support/envoy.ts";
import { forkedBy, type Host } from "../../support/namespaces.ts";
import { ROOT } from "../../support/project.ts";

const PATH = "/opt/bin:/usr/sbin:/usr/bin";
const IMAGE_USER = 1000;
const IMAGE = {
  "/usr": "/usr",
  "/etc": "/etc",
  "/sys": "/sys",
  "/opt/bin/node": process.execPath,
  "/opt/bin/envoy": ENVOY,
  ...Object.fromEntries(
    ["dist", "node_modules", "package.json"].map((name) => [`/opt/meshloom/${name}`, join(ROOT, name)]),
  ),
};
const LINKS = {
  bin: "usr/bin",
  lib: "usr/lib",
  lib64: "usr/lib64",
  "opt/bin/meshloom": "../meshloom/dist/cli/main.js",
};

export interface Mount {
  from: string;
  to: string;
  readOnly?: boolean;
}

/** Lays out a root folder, and returns it with the table of what to mount there. */
function rootFor(host: Host, mounts: Mount[], readOnly: boolean) {
  const root = mkdtempSync(join(host.dir, "root-"));
  chmodSync(root, 0o755);
  const image = Object.entries(IMAGE).map(([to, from]) => ({ from, to, readOnly: true }));
  const binds: Mount[] = [
    ...image,
    { from: join(host.dir, "resolv.conf"), to: "/etc/resolv.conf", readOnly: true },
    { from: "/dev", to: "/dev" },
    { from: "/proc", to: "/proc" },
    { from: "/proc/sys", to: "/proc/sys", readOnly: true },
    ...mounts,
  ];
  mkdirSync(join(root, "tmp"));
  chmodSync(join(root, "tmp"), 0o1777);
  for (const { from, to } of binds) {
    const isFolder = statSync(from).isDirectory();
    mkdirSync(join(root, isFolder ? to : dirname(to)), { recursive: true });
    if (!isFolder) writeFileSync(join(root, to), "");
  }
  for (const [link, target] of Object.entries(LINKS)) symlinkSync(target, join(root, link));
  const lines = [{ from: root, to: "", readOnly }, ...binds].map((each) =>
    [each.from, root + each.to, "none", each.readOnly ? "bind,ro" : "bind"]
      .map((field) => field.replaceAll(" ", "\\040"))
      .join(" "),
  );
  writeFileSync(`${root}.fstab`, `${lines.join("\n")}\n`);
  return root;
}

/** The start of a command line that runs the rest as the container's user. It has only the capabilities that it adds. */
function confinement(
  { runAsUser = IMAGE_USER, runAsGroup = runAsUser, capabilities }: any,
  env: Record<string, string>,
) {
  const added = (capabilities?.add ?? []).map((name: string) => `,+${name.toLowerCase()}`).join("");
  const user = [`--reuid=${runAsUser}`, `--regid=${runAsGroup}`, "--clear-groups", "--no-new-privs"];
  const variables = Object.entries({ PATH, HOME: "/", ...env }).map(([name, value]) => `${name}=${value}`);
  return ["setpriv", ...user, `--bounding-set=-all${added}`, "env", "-i", ...variables];
}

/** The command is the first process of a process namespace of its own, so what it started ends with it. */
export function startContainer(
  host: Host,
  command: string[],
  env: Record<string, string>,
  mounts: Mount[],
  security: any,
) {
  const root = rootFor(host, mounts, security.readOnlyRootFilesystem);
  const unshare = ["unshare", "--mount", "--uts", "--pid", "--fork", "--mount-proc"];
  const setUp = 'hostname "$1"; shift; mount --no-mtab --all --fstab "$0.fstab"; exec chroot "$0" "$@"';
  const confined = confinement(security, env);
  const started = host.start([...unshare, "sh", "-ec", setUp, root, host.name, ...confined, ...command]);
  const pid = () => forkedBy(forkedBy(started.child.pid));
  return {
    ended: started.ended,
    log: started.log,
    kill(signal: NodeJS.Signals) {
      try {
        process.kill(pid(), signal);
      } catch {
        // It has ended already.
      }
    },
    /** As `kubectl exec` does. */
    exec: (...line: string[]) =>
      promisify(execFile)("nsenter", [`--target=${pid()}`, "--all", "--root", "--wd", ...confined, ...line]),
  };
}

export type Container = ReturnType<typeof startContainer>;
