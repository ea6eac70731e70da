import { readFile, stat, writeFile } from "node:fs/promises";
import { extractDescriptorSet } from "../../envoy/api/binary.ts";
import { errorText } from "../../model/diagnostic.ts";
import { counted, note, UsageError } from "../output.ts";

/** Every Envoy has this file, and hardly anything else does. */
const LANDMARK = "envoy/config/bootstrap/v3/bootstrap.proto";
const FIX = "give the path of the Envoy program itself, not of a script, an archive or an image that holds it";

async function readBinary(path: string): Promise<Buffer> {
  try {
    if (!(await stat(path)).isFile()) throw new Error("it is not a file");
    return await readFile(path);
  } catch (error) {
    throw new Error(`cannot read ${path}: ${errorText(error)}; ${FIX}`, { cause: error });
  }
}

export default async function envoyApi({ operands, output }: { operands: string[]; output: string }): Promise<number> {
  const [path = ""] = operands;
  const [source, target] = await Promise.all([path, output].map((each) => stat(each).catch(() => undefined)));
  if (source && source.ino === target?.ino && source.dev === target.dev)
    throw new UsageError("--output is the binary itself; name another file");
  const { bytes, files } = extractDescriptorSet(await readBinary(path));
  if (!files.includes(LANDMARK)) throw new Error(`${path} does not hold Envoy's API; ${FIX}`);
  await writeFile(output, bytes).catch((error: unknown) => {
    const fix = "give --output a file in a folder that exists and can be written";
    throw new Error(`cannot write ${output}: ${errorText(error)}; ${fix}`, { cause: error });
  });
  note(`wrote the API of ${counted(files.length, ".proto file")} to ${output}`);
  return 0;
}
