// Which of the built-in policies a control plane has.
import { z } from "zod";
import { BUILT_IN_PLUGINS } from "../plugins/index.ts";
import type { PolicyPlugin } from "../policy/define.ts";
import { openTelemetryBackend } from "../policy/helpers/collectors.ts";
import { sortedPlugins, type PluginList } from "../policy/plugin-list.ts";

/** Given every built-in policy, returns those to keep. */
export type BuiltIns = (all: PolicyPlugin[]) => readonly PolicyPlugin[];

/** It still does what it does with no resource, such as denying every caller. Any resource of it is invalid, and so closes what it selects. */
function withResourcesRefused(guard: PolicyPlugin): PolicyPlugin {
  const message = `${guard.kind} guards traffic, but is left out by builtIns, so what this selects is closed; keep that policy, or delete this`;
  return { ...guard, conf: z.unknown().refine(() => false, message) } as PolicyPlugin;
}

/** Earlier releases left these to plugins, so a plugin that has one of them still takes its place. */
const LATER_KINDS = ["MeshMetric", "MeshPassthrough", openTelemetryBackend.kind];

/** The chosen built-ins, and then the plugins. A guard goes altogether only if another guard takes over its kind. */
export function withBuiltIns(plugins: PluginList, choose: BuiltIns = (all) => all): PluginList {
  const given = sortedPlugins(plugins);
  const isKept = ({ kind }: { kind: string }) =>
    !LATER_KINDS.includes(kind) || ![...given.policies, ...given.kinds].some((own) => own.kind === kind);
  const builtIn = BUILT_IN_PLUGINS.filter(isKept);
  const chosen = typeof choose === "function" ? choose([...builtIn]) : undefined;
  if (!Array.isArray(chosen))
    throw new TypeError(
      'builtIns must return a list; write it like (all) => all.filter(({ kind }) => kind !== "MeshRetry")',
    );
  const { policies } = sortedPlugins([chosen, plugins]);
  const leftOut = sortedPlugins(builtIn).policies.filter(
    ({ kind, guardsTraffic }) => guardsTraffic && !policies.some((other) => other.kind === kind && other.guardsTraffic),
  );
  const unguarded = leftOut.find(({ kind }) => policies.some((other) => other.kind === kind));
  if (unguarded) throw new TypeError(`plugin ${unguarded.kind} replaces a guard; give it guardsTraffic: true`);
  return [chosen, leftOut.map(withResourcesRefused), [openTelemetryBackend].filter(isKept), plugins];
}
