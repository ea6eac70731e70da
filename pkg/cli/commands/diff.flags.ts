import { AS_JSON, flag, listFlag, SETTINGS, STATE, type Usage } from "../flags.ts";

export default {
  name: "diff",
  description: "show which proxies a change reaches, and how",
  flags: [
    listFlag("--from <path...>", "the files or folders before the change").makeOptionMandatory(),
    listFlag("--to <path...>", "the files or folders after it").makeOptionMandatory(),
    flag("--fail-on <what>", "exit with 3 on any difference, or on one that drains connections").choices([
      "difference",
      "drain",
    ]),
    ...SETTINGS,
    STATE,
    AS_JSON,
  ],
  load: () => import("./diff.ts"),
} satisfies Usage;
