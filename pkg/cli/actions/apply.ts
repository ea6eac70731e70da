import { filesInput, sendChange, type ChangeOptions } from "../changes.ts";
import { Client } from "../client.ts";
import { UsageError } from "../output.ts";

export default async function apply(options: ChangeOptions): Promise<number> {
  if (!options.file)
    throw new UsageError("no resources were given; add -f with a file, a folder, or - for standard input");
  return sendChange(new Client(options), "/_apply", await filesInput(options.file), options);
}
