import { filesInput, sendChange, type ChangeOptions } from "../changes.ts";
import { Client, pathOf } from "../client.ts";
import { UsageError } from "../output.ts";
import { collectionPath } from "./get.ts";

export default async function remove(options: ChangeOptions & { operands: string[]; mesh?: string }): Promise<number> {
  const { file, mesh, operands } = options;
  const [written, ...names] = operands;
  const client = new Client(options);
  if (file && written === undefined) return sendChange(client, "/_delete", await filesInput(file), options);
  if (file || written === undefined || names.length === 0)
    throw new UsageError("name what to delete, as in `delete meshtimeout slow`, or else give -f");
  // Sent back as they are shown, since Kubernetes' own kinds have no short form.
  const collection = collectionPath(await client.kind(written), mesh);
  const documents = [];
  for (const name of names) documents.push({ value: await client.get(collection + pathOf(name)) });
  return sendChange(client, "/_delete", { documents, faults: [] }, options);
}
