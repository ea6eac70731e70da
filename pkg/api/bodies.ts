import type { HonoRequest } from "hono";
import { fileDocuments, FileError, type Document } from "../model/yaml.ts";
import { ApiError } from "./errors.ts";
import { MAX_BODY_BYTES } from "./limits.ts";

async function bodyBytes(request: HonoRequest): Promise<Buffer> {
  const tooLarge = () => new ApiError(413, `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB; send it in parts`);
  if (Number(request.header("content-length")) > MAX_BODY_BYTES) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.raw.body?.values({ preventCancel: true }) ?? []) {
    if ((size += chunk.length) > MAX_BODY_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** JSON or YAML, whatever the Content-Type says. */
export async function bodyDocuments(request: HonoRequest): Promise<Document[]> {
  const bytes = await bodyBytes(request);
  try {
    return fileDocuments(bytes, "").map(({ value }) => ({ value }));
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    throw new ApiError(400, `the body ${error.message}${error.line === undefined ? "" : ` (line ${error.line})`}`);
  }
}
