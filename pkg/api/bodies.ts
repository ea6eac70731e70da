import type { HonoRequest } from "hono";
import { fileDocuments, FileError, type Document } from "../model/yaml.ts";
import { ApiError } from "./errors.ts";
import { MAX_BODY_BYTES } from "./limits.ts";

/** Hono's `bodyLimit` fails on a chunked body, unless its Node server may replace the global `Request`. */
async function bodyBytes(request: HonoRequest, limit: number, refusal: string): Promise<Buffer> {
  const tooLarge = () => new ApiError(413, refusal);
  if (Number(request.header("content-length")) > limit) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.raw.body?.values({ preventCancel: true }) ?? []) {
    if ((size += chunk.length) > limit) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** Nothing, if it is not JSON. */
export async function bodyJson(request: HonoRequest, limit: number, refusal: string): Promise<unknown> {
  return new Response(await bodyBytes(request, limit, refusal)).json().catch(() => undefined);
}

/** JSON or YAML, whatever the Content-Type says. */
export async function bodyDocuments(request: HonoRequest): Promise<Document[]> {
  const bytes = await bodyBytes(
    request,
    MAX_BODY_BYTES,
    `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB; send it in parts`,
  );
  try {
    return fileDocuments(bytes, "").map(({ value }) => ({ value }));
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    throw new ApiError(400, `the body ${error.message}${error.line === undefined ? "" : ` (line ${error.line})`}`);
  }
}
