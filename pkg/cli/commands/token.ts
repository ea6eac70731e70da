import { Tokens, type TokenHolder } from "../../control-plane/tokens.ts";
import { duration, seconds } from "../../model/fields.ts";
import { tokenIn } from "../credentials.ts";
import { storeFromFlags } from "../input.ts";
import { note, print, UsageError } from "../output.ts";

interface Options {
  proxy?: string;
  operator?: string;
  validFor?: string;
  revoke?: boolean;
  tokenFile?: string;
  state?: string;
  store?: string;
}

function secondsIn(text: string): number {
  const { data } = duration.safeParse(text.replace(/^(\d+)d$/, (_, days) => `${Number(days) * 24}h`));
  if (data === undefined) throw new UsageError(`--valid-for ${text} is not a time; write it like 90m, 12h or 7d`);
  return seconds(data);
}

async function targetOf({ proxy, operator, tokenFile, revoke }: Options): Promise<TokenHolder | string> {
  if (tokenFile !== undefined && !revoke)
    throw new UsageError("--token-file is only read, for --revoke; to save a new token, redirect the output");
  if ([proxy, operator, tokenFile].filter((each) => each !== undefined).length === 1) {
    if (proxy !== undefined) return { proxy };
    if (operator !== undefined) return { operator };
    if (tokenFile !== undefined) return tokenIn(tokenFile);
  }
  throw new UsageError(`give exactly one of --proxy${revoke ? ", --token-file" : ""} and --operator`);
}

export default async function token(options: Options): Promise<number> {
  const { revoke, validFor } = options;
  if (revoke && validFor !== undefined) throw new UsageError("a revocation is for good; remove --valid-for");
  const lifetime = validFor === undefined ? undefined : secondsIn(validFor);
  const target = await targetOf(options);
  const store = storeFromFlags(options);
  const tokens = new Tokens(store);
  try {
    await store.open((changes) => tokens.take(changes));
    if (typeof target !== "string" && !revoke) print(await tokens.issue(target, lifetime));
    else {
      await tokens.revoke(target);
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
