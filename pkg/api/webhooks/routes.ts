// `/inject` and `/validate`. The API server does not say who it is, so they answer anyone, and change nothing.
import type { Context, Hono } from "hono";
import type { z } from "zod";
import type { Internals } from "../../control-plane/internals.ts";
import { fieldName, type Path } from "../../model/diagnostic.ts";
import type { Marked } from "../../model/pod-annotations.ts";
import { createApp } from "../app.ts";
import { bodyJson } from "../bodies.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { injection, type Injector } from "./inject.ts";
import { podSchema } from "./pod.ts";
import { admissionReview, isPod, reviewResponse, type AdmissionRequest, type Verdict } from "./review.ts";
import { validation } from "./validate.ts";

/** A review holds up to two objects, and etcd stores none of over 1.5 MiB. */
const MAX_BODY_BYTES = 4 * 2 ** 20;
const TOO_LARGE = `the request is over ${MAX_BODY_BYTES / 2 ** 20} MiB; make the object smaller`;

function parsed<T>(schema: z.ZodType<T>, value: unknown): T {
  const { data, error } = schema.safeParse(value);
  if (!error) return data;
  throw invalidParameter(
    fieldName(error.issues[0]!.path as Path).slice(0, 200) || "the body",
    error.issues[0]!.message,
  );
}

export function webhookRoutes(
  internals: Internals,
  injector: Injector,
  readNamespace: (name: string) => Promise<Marked | undefined>,
): Hono {
  const answer =
    (judge: (request: AdmissionRequest) => Verdict | Promise<Verdict>) =>
    async ({ req }: Context) => {
      const body = await bodyJson(req, MAX_BODY_BYTES, TOO_LARGE);
      if (body === undefined) throw new ApiError(400, "the body is not JSON; send an AdmissionReview");
      const { request } = parsed(admissionReview, body);
      try {
        return Response.json(reviewResponse(request.uid, await judge(request)));
      } catch (error) {
        if (error instanceof ApiError) throw error;
        // The error may quote the cluster, or a plugin's secrets.
        internals.logger.error({ err: error, path: req.path }, "cannot review an object");
        throw new ApiError(500, "cannot review the object; see the control plane's log");
      }
    };

  async function inject({ operation, subResource, object, namespace }: AdmissionRequest): Promise<Verdict> {
    if (operation !== "CREATE" || subResource || !object || !isPod(object)) return { diagnostics: [] };
    const pod = parsed(podSchema, object);
    return injection(pod, (await readNamespace(namespace || pod.metadata.namespace || "default")) ?? {}, injector);
  }

  return createApp(internals)
    .post("/inject", answer(inject))
    .post(
      "/validate",
      answer((request) => validation(internals.store, request)),
    );
}
