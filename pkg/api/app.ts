import { Hono } from "hono";
import { getPath } from "hono/utils/url";
import type { Internals } from "../control-plane/internals.ts";
import { errorText, quoted } from "../model/diagnostic.ts";
import { ApiError } from "./errors.ts";

/** An app with no routes yet, that answers faults in Kuma's form. Its routes see paths without `basePath`. */
export function createApp({ logger, isClosed }: Pick<Internals, "logger" | "isClosed">, basePath = ""): Hono {
  const isInside = (request: Request) => `${getPath(request)}/`.startsWith(`${basePath}/`);
  const noRoute = (request: Request) => {
    const path = quoted(getPath(request));
    return new ApiError(404, `there is no route for ${request.method} ${path}; check the method and the path`);
  };
  // The URL is left whole, since links to the next page are made from it.
  const app = new Hono({ getPath: (request) => (isInside(request) && getPath(request).slice(basePath.length)) || "/" });
  app.onError((error, { req }) => {
    if (error instanceof ApiError) return error.response(req.path);
    if (isClosed()) return new ApiError(503, "the control plane is shutting down").response(req.path);
    logger.error({ err: error, method: req.method, path: req.path }, "cannot answer an API request");
    return new ApiError(500, errorText(error)).response(req.path);
  });
  app.notFound(({ req }) => noRoute(req.raw).response(req.path));
  app.use(({ req }, next) => {
    if (!isInside(req.raw)) throw noRoute(req.raw);
    return next();
  });
  return app;
}
