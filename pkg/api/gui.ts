// The read-only page: its files, and the data that it asks for.
import { readFile } from "node:fs/promises";
import { extname } from "node:path";
import { Hono, type Context } from "hono";
import { DEFAULT_MESH } from "../model/resource.ts";
import type { ApiContext } from "./context.ts";
import { MeshOverview, tagged, type Tagged } from "./gui-overview.ts";
import { endpointsView } from "./gui-topology.ts";

// A browser needs the compiled files, whether this runs from pkg/ or from dist/.
const FILES = new URL("../../dist/api/gui/", import.meta.url);

const TYPES: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};

const HEADERS = {
  "content-security-policy": [
    "default-src 'none'",
    ...["script-src", "style-src", "img-src", "connect-src"].map((directive) => `${directive} 'self'`),
    ...["base-uri", "form-action", "frame-ancestors", "trusted-types"].map((directive) => `${directive} 'none'`),
    "require-trusted-types-for 'script'",
  ].join("; "),
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};

async function file(c: Context, name: string): Promise<Response> {
  try {
    const text = await readFile(new URL(name, FILES), "utf8");
    return c.body(text, 200, { ...HEADERS, "content-type": TYPES[extname(name)] ?? "text/plain" });
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
    return c.notFound();
  }
}

function data(c: Context, { json, tag }: Tagged): Response {
  const headers = { ...HEADERS, etag: tag };
  // A proxy in front may have made the tag a weak one.
  return c.req.header("if-none-match")?.includes(tag)
    ? c.body(null, 304, headers)
    : c.body(json, 200, { ...headers, "content-type": "application/json" });
}

export function guiRoutes(context: ApiContext): Hono {
  const overviews = new Map<string, MeshOverview>();
  /** Of the mesh that is asked for if it exists, or else the default one, or else the first. */
  function overview({ req }: Context) {
    const meshes = context.engine.store.meshes().map(({ mesh }) => mesh);
    const mesh =
      [req.query("mesh") ?? "", DEFAULT_MESH].find((name) => meshes.includes(name)) ?? meshes[0] ?? DEFAULT_MESH;
    const found = overviews.get(mesh) ?? new MeshOverview(context, mesh);
    for (const name of overviews.keys()) if (!meshes.includes(name)) overviews.delete(name);
    overviews.set(mesh, found);
    return found.read();
  }

  return new Hono()
    .get("/gui", (c) => file(c, "index.html"))
    .get("/gui/", (c) => c.redirect("../gui"))
    .get("/gui/assets/:name{[a-z-]+\\.(?:js|css|svg)}", (c) => file(c, c.req.param("name")))
    .get("/gui/data", async (c) => data(c, await overview(c)))
    .get("/gui/endpoints", async (c) =>
      data(c, tagged(endpointsView((await overview(c)).topology, c.req.query("service") ?? ""))),
    );
}
