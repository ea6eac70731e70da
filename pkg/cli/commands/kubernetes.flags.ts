import { InvalidArgumentError } from "commander";
import { flag, PLUGIN, type Usage } from "../flags.ts";

export default {
  name: "kubernetes",
  description: "print the custom resource definitions and RBAC that `run --kubernetes` needs, for kubectl apply",
  flags: [
    PLUGIN,
    flag("--namespace <name>", "where the control plane's service account and Lease are")
      .default("default")
      .argParser((value) => {
        if (!/^[a-z\d]([a-z\d-]{0,61}[a-z\d])?$/.test(value))
          throw new InvalidArgumentError('Write up to 63 lower-case letters, digits and "-", such as kuma-system.');
        return value;
      }),
  ],
  load: () => import("./kubernetes.ts"),
} satisfies Usage;
