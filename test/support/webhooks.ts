// Calling the admission webhooks as an API server does.
import { once } from "node:events";
import https from "node:https";
import { text } from "node:stream/consumers";
import jsonPatch from "fast-json-patch";

export const review = (request: object) => ({
  apiVersion: "admission.k8s.io/v1",
  kind: "AdmissionReview",
  request: { uid: "review-1", operation: "CREATE", ...request },
});

/** The object as it would be stored. */
export const patched = (object: object, { patch }: { patch?: string }): any =>
  jsonPatch.applyPatch(structuredClone(object), patch ? JSON.parse(atob(patch)) : [], true).newDocument;

export async function post(address: string, path: string, body: object | string, options: https.RequestOptions) {
  const request = https.request(`https://${address}${path}`, { method: "POST", agent: false, ...options });
  const [response] = await once(request.end(typeof body === "string" ? body : JSON.stringify(body)), "response");
  request.on("error", () => {});
  return { status: response.statusCode as number, body: JSON.parse(await text(response)) };
}
