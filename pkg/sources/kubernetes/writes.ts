import { contentHash } from "../../envoy/resource.ts";
import { pluralOf } from "../../model/resource.ts";
import { apiObject, hasStatus, obeyRetryAfter, type Api, type ApiObject, type Request } from "./api.ts";
import type { Notice } from "./status.ts";

/**
 * A refusal is passed on only when its Retry-After is over, which holds back whatever the caller would write next. The
 * write is not repeated here, since by then this replica may have lost the Lease.
 */
const write = (api: Api, path: string, request: Request): Promise<unknown> =>
  api.json(path, request).catch(async (error: unknown) => {
    await obeyRetryAfter(error, request.signal);
    throw error;
  });

/** `stale` means that the object is no longer as we saw it, or has no status subresource, so nothing was written. */
export async function writeStatus(
  api: Api,
  { apiVersion, kind, metadata: { name, namespace, resourceVersion } }: ApiObject,
  status: object,
  request: Request,
): Promise<"written" | "unchanged" | "stale"> {
  const base = `/${apiVersion === "v1" ? "api" : "apis"}/${String(apiVersion)}`;
  const scope = namespace === undefined ? "" : `/namespaces/${namespace}`;
  try {
    const answer = await write(api, `${base}${scope}/${pluralOf(String(kind))}/${name}/status`, {
      ...request,
      method: "PATCH",
      body: { metadata: { resourceVersion }, status },
    });
    return apiObject.parse(answer).metadata.resourceVersion === resourceVersion ? "unchanged" : "written";
  } catch (error) {
    if (hasStatus(error, 404, 409)) return "stale";
    throw error;
  }
}

/** The Event is named after what it says and its `occasion`, so that no retry or later leader repeats it. */
export async function writeEvent(
  api: Api,
  { apiVersion, kind, metadata: { name, namespace, uid } }: ApiObject,
  { type, reason, message }: Notice,
  occasion: unknown,
  request: Request,
): Promise<void> {
  const now = new Date().toISOString();
  const hash = contentHash(JSON.stringify([uid, reason, message, occasion]));
  const body = {
    metadata: { name: `${name.slice(0, 63).replace(/[.-]+$/, "")}.${hash}` },
    involvedObject: { apiVersion, kind, name, namespace, uid },
    type,
    reason,
    message: message.slice(0, 1024),
    source: { component: "meshloom" },
    firstTimestamp: now,
    lastTimestamp: now,
    count: 1,
  };
  try {
    await write(api, `/api/v1/namespaces/${namespace ?? "default"}/events`, { ...request, method: "POST", body });
  } catch (error) {
    if (!hasStatus(error, 409)) throw error;
  }
}
