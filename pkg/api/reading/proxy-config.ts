// A proxy's configuration, in the form of Kuma's `_config`.
import type { Internals } from "../../control-plane/internals.ts";
import { MESSAGE_NAMES, typeUrl } from "../../envoy/types.ts";
import { fieldChanges } from "../../inspect/field-changes.ts";
import type { RenderedConfig } from "../../inspect/render.ts";
import { quoted } from "../../model/diagnostic.ts";
import { ApiError } from "../errors.ts";

function byTypeAndName(config: RenderedConfig): object {
  const types = Object.entries(config) as [keyof RenderedConfig, { name?: string; clusterName?: string }[]][];
  return Object.fromEntries(
    types.map(([type, resources]) => [
      typeUrl(MESSAGE_NAMES[type]),
      Object.fromEntries(resources.map((resource) => [resource.name ?? resource.clusterName, resource])),
    ]),
  );
}

/** RFC 6902. Removals come last and in reverse, so that none moves an item that a later operation names. */
function jsonPatch(before: object, after: object): object[] {
  const operations = fieldChanges(before, after, (config) => config).map(({ path, from, to }) => ({
    op: to === undefined ? "remove" : from === undefined ? "add" : "replace",
    path: path.map((part) => `/${String(part).replaceAll("~", "~0").replaceAll("/", "~1")}`).join(""),
    value: to,
  }));
  const removals = operations.filter(({ op }) => op === "remove");
  return [...operations.filter(({ op }) => op !== "remove"), ...removals.toReversed()];
}

export async function proxyConfig(
  internals: Internals,
  id: string,
  { shadow = "", include = "" }: Record<string, string | undefined>,
): Promise<object> {
  if (!/^(1|t|true|0|f|false|)$/i.test(shadow))
    throw new ApiError(400, `shadow is ${quoted(shadow)}; write true or false`);
  if (!/^(diff(,diff)*)?$/.test(include))
    throw new ApiError(400, `include is ${quoted(include)}; write diff, or leave it out`);
  // Both start from the same revision, so that the difference is the shadow policies' alone.
  const [live, shadowed] = await Promise.all([
    internals.render(id),
    /^[1t]/i.test(shadow) ? internals.renderWithShadows(id) : undefined,
  ]);
  const [current, xds] = [byTypeAndName(live.config), byTypeAndName((shadowed ?? live).config)];
  return { xds, ...(include && { diff: jsonPatch(current, xds) }) };
}
