import { openTokens } from "../../control-plane/internals.ts";
import type { TokenHolder } from "../../identity/tokens.ts";
import { duration, seconds } from "../../model/fields.ts";
import { tokenIn } from "../credentials.ts";
import { storeFromFlags } from "../input.ts";
import { note, UsageError } from "../output.ts";

interface Options {
  proxy?: string;
  operator?: string;
  validFor?: string;
  revoke?: true | string;
  state?: string;
  store?: string;
}

function secondsIn(text: string): number {
  const { data } = duration.safeParse(text.replace(/^(\d+)d$/, (_, days) => `${Number(days) * 24}h`));
  if (data === undefined) throw new UsageError(`--valid-for ${text} is not a time; write it like 90m, 12h or 7d`);
  return seconds(data);
}

async function targetOf({ proxy, operator, revoke }: Options): Promise<TokenHolder | string> {
  const file = typeof revoke === "string" ? revoke : undefined;
  if ([proxy, operator, file].filter((each) => each !== undefined).length === 1) {
    if (proxy !== undefined) return { proxy };
    if (operator !== undefined) return { operator };
    if (file !== undefined) return tokenIn(file, "--revoke");
  }
  throw new UsageError(`give exactly one of ${revoke ? "a token's file, " : ""}--proxy and --operator`);
}

export default async function token(options: Options): Promise<number> {
  const { revoke, validFor } = options;
  if (revoke && validFor !== undefined) throw new UsageError("a revocation is for good; remove --valid-for");
  const validForSeconds = validFor === undefined ? undefined : secondsIn(validFor);
  const target = await targetOf(options);
  const store = storeFromFlags(options);
  try {
    const tokens = await openTokens(store);
    if (typeof target !== "string" && !revoke) {
      // gRPC's C core sends no token at all from a file that ends in a newline.
      process.stdout.write((await tokens.issueToken(target, { validForSeconds })) + (process.stdout.isTTY ? "\n" : ""));
    } else {
      await tokens.revokeToken(target);
      note(
        typeof target === "string" ? "revoked the token" : `revoked every token of ${target.proxy ?? target.operator}`,
      );
    }
    return 0;
  } catch (error) {
    throw error instanceof TypeError || error instanceof RangeError ? new UsageError(error.message) : error;
  } finally {
    await store.close();
  }
}
