// What the webhooks ask of the API server.
import { z } from "zod";
import { errorText } from "../../model/diagnostic.ts";
import { apiObject, hasStatus, obeyRetryAfter, type Api } from "../../sources/kubernetes/api.ts";
import { WEBHOOK_CONFIGURATIONS } from "../../sources/kubernetes/collections.ts";
import { pause } from "../../util/pause.ts";
import type { Logger } from "../../xds/logger.ts";
import { ApiError } from "../errors.ts";
import { objectMeta } from "./review.ts";

const CHECK_MS = 2000;
/** The API server waits 10 s for a webhook. */
const PATIENCE_MS = 5000;
const MAX_LOOKUPS = 256;

const list = z.object({ items: z.array(z.object({ metadata: objectMeta })).nullish() });
const configuration = apiObject.extend({
  webhooks: z.array(z.looseObject({ clientConfig: z.looseObject({}) })).default([]),
});

/** Returns a function that reads an object's metadata as it is now, where a watch may lag. It needs only the right to list. */
export function metadataReader(api: Api) {
  let lookups = 0;
  return async (collection: string, name: string): Promise<z.output<typeof objectMeta> | undefined> => {
    if (!/^[a-z\d.-]+$/.test(name)) return undefined;
    if (lookups >= MAX_LOOKUPS) throw new ApiError(429, `over ${MAX_LOOKUPS} Pods are being admitted; try again`);
    lookups++;
    try {
      const found = await api.json(`${collection}?fieldSelector=metadata.name%3D${name}`, { patienceMs: PATIENCE_MS });
      return list.parse(found).items?.find(({ metadata }) => metadata.name === name)?.metadata;
    } catch (error) {
      if (hasStatus(error, 404)) return undefined;
      throw error;
    } finally {
      lookups--;
    }
  };
}

async function setCaBundle(api: Api, plural: string, caBundle: string, signal: AbortSignal): Promise<void> {
  const [path, request] = [
    `/apis/admissionregistration.k8s.io/v1/${plural}/meshloom`,
    { signal, patienceMs: PATIENCE_MS },
  ];
  const { metadata, webhooks } = configuration.parse(await api.json(path, request));
  if (webhooks.every(({ clientConfig }) => clientConfig.caBundle === caBundle)) return;
  const body = {
    metadata: { resourceVersion: metadata.resourceVersion },
    webhooks: webhooks.map((each) => ({ ...each, clientConfig: { ...each.clientConfig, caBundle } })),
  };
  await api.json(path, { ...request, method: "PATCH", body });
}

/** Has the API server trust the CA, and again whenever the configurations are applied anew, until the signal aborts. */
export async function keepCaBundles(api: Api, caCert: string, logger: Logger, signal: AbortSignal): Promise<void> {
  const problems = new Map<string, string>();
  for (; !signal.aborted; await pause(CHECK_MS, signal)) {
    for (const plural of WEBHOOK_CONFIGURATIONS) {
      try {
        await setCaBundle(api, plural, Buffer.from(caCert).toString("base64"), signal);
        problems.delete(plural);
      } catch (error) {
        // A conflict is another replica doing the same.
        if (signal.aborted || hasStatus(error, 409)) continue;
        const reason = errorText(error);
        if (problems.get(plural) !== reason)
          logger.warn({ reason }, `cannot set the caBundle of ${plural}/meshloom; trying again`);
        problems.set(plural, reason);
        await obeyRetryAfter(error, signal);
      }
    }
  }
}
