import { readFile } from "node:fs/promises";
import { checkedToken } from "../envoy/bootstrap.ts";
import { errorText } from "../model/diagnostic.ts";

/** What `parse` makes of the file that a flag names. */
export async function fromFile<T>(flag: string, path: string, parse: (text: string) => T): Promise<T> {
  // A token in place of its path is an easy slip, and the error would print it.
  if (/^eyJ[\w-]+\.[\w-]+\.|-----BEGIN/.test(path)) throw new Error(`${flag} takes a file's path, not its contents`);
  try {
    return parse(await readFile(path, "utf8"));
  } catch (error) {
    throw new Error(`${flag} ${path}: ${errorText(error)}`, { cause: error });
  }
}

export const tokenIn = (path: string, flag = "--token-file"): Promise<string> =>
  fromFile(flag, path, (text) => checkedToken(text.trim()));
