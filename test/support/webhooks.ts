// Calling the admission webhooks as an API server does.
import { once } from "node:events";
import https from "node:https";
import { text } from "node:stream/consumers";
import jsonPatch from "fast-json-patch";
import { injection, type Injector } from "../../pkg/api/webhooks/inject.ts";
import { podSchema } from "../../pkg/api/webhooks/pod.ts";
import { reviewResponse } from "../../pkg/api/webhooks/review.ts";
import type { Marked } from "../../pkg/model/pod-annotations.ts";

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

export const ENABLED = { labels: { "kuma.io/sidecar-injection": "enabled" } };

/** What `/inject` makes of a Pod in that namespace, with no network. */
export async function injected(pod: object, namespace: Marked = ENABLED, settings: Partial<Injector> = {}) {
  const injector = {
    image: "meshloom:test",
    xds: "meshloom.kuma-system.svc:5678",
    caCert: () => "the CA",
    annotations: {},
    hasMesh: async () => true,
    ...settings,
  };
  const { response }: any = reviewResponse("", await injection(podSchema.parse(pod), namespace, injector));
  return { ...response, warnings: response.warnings ?? [], pod: patched(pod, response) };
}
