import { flag, STORE, type Usage } from "../flags.ts";

export default {
  name: "token",
  description: "print a token for a proxy or an operator, or revoke tokens",
  flags: [
    flag("--proxy <id>", "the proxy, as <mesh>.<name>"),
    flag("--operator <name>", "a person or program that may use the HTTP API and CSDS"),
    flag("--valid-for <time>", "such as 90m, 12h or 7d; by default 30d"),
    flag("--revoke [file]", "revoke the token in this file, or every token of --proxy or --operator so far"),
    flag("--state <dir>", "the folder that `run` stores its state in").default(".meshloom"),
    STORE,
  ],
  load: () => import("./token.ts"),
} satisfies Usage;
