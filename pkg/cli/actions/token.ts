import { openTokens } from "../../control-plane/internals.ts";
import type { TokenHolder } from "../../identity/token-holder.ts";
import { duration, seconds } from "../../model/fields.ts";
import { DEFAULT_MESH } from "../../model/resource.ts";
import { tokenIn } from "../credentials.ts";
import { keyAndValue } from "../flags.ts";
import { storeFromFlags } from "../input.ts";
import { note, UsageError } from "../output.ts";

interface Options {
  proxy?: string;
  mesh?: string;
  label?: string[];
  tag?: string[];
  renewal: boolean;
  operator?: string;
  validFor?: string;
  revoke?: true | string;
  state?: string;
  store?: string;
  kubeconfig?: string;
}

function secondsIn(text: string): number {
  const { data } = duration.safeParse(text.replace(/^(\d+)d$/, (_, days) => `${Number(days) * 24}h`));
  if (data === undefined) throw new UsageError(`--valid-for ${text} is not a time; write it like 90m, 12h or 7d`);
  return seconds(data);
}

/** A key that is given twice allows both values. */
function valuesByKey(flag: string, pairs: readonly string[] = []): Record<string, string[]> {
  const values = new Map<string, string[]>();
  for (const pair of pairs) {
    const [key, value] = keyAndValue(flag, pair);
    values.set(key, [...(values.get(key) ?? []), value]);
  }
  return Object.fromEntries(values);
}

async function targetOf({ proxy, mesh, label, tag, operator, revoke }: Options): Promise<TokenHolder | string> {
  const file = typeof revoke === "string" ? revoke : undefined;
  // MESHLOOM_MESH may be set for other commands, so a mesh alone does not compete with the others.
  const fleet = proxy === undefined && (label ?? tag ?? ((operator ?? file) ? undefined : mesh));
  if ([proxy, operator, file, fleet || undefined].filter((each) => each !== undefined).length !== 1)
    throw new UsageError(`give exactly one of ${revoke ? "a token's file, " : ""}--proxy, --mesh and --operator`);
  if (operator !== undefined) return { operator };
  if (file !== undefined) return tokenIn(file, "--revoke");
  const workload = { labels: valuesByKey("--label", label), tags: valuesByKey("--tag", tag) };
  if (proxy === undefined) return { mesh: mesh ?? DEFAULT_MESH, ...workload };
  const [, ownMesh, name] = /^([^.]+)\.(.+)$/.exec(proxy) ?? [];
  return (label ?? tag) && ownMesh !== undefined ? { mesh: ownMesh, name, ...workload } : { proxy };
}

export default async function token(options: Options): Promise<number> {
  const { revoke, validFor, renewal: renewable } = options;
  if (revoke && validFor !== undefined) throw new UsageError("a revocation is for good; remove --valid-for");
  const validForSeconds = validFor === undefined ? undefined : secondsIn(validFor);
  const target = await targetOf(options);
  const store = storeFromFlags(options);
  try {
    const tokens = await openTokens(store);
    if (typeof target !== "string" && !revoke) {
      const issued = await tokens.issueToken(target, { validForSeconds, renewable });
      // gRPC's C core sends no token at all from a file that ends in a newline.
      process.stdout.write(issued + (process.stdout.isTTY ? "\n" : ""));
    } else {
      await tokens.revokeToken(target);
      note(
        typeof target === "string"
          ? "revoked the token"
          : `revoked every token of ${options.proxy ?? options.operator ?? "that workload"}`,
      );
    }
    return 0;
  } catch (error) {
    throw error instanceof TypeError || error instanceof RangeError ? new UsageError(error.message) : error;
  } finally {
    await store.close();
  }
}
