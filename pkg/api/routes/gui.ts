// The read-only page: its files, and the data that it asks for.
import { readFile } from "node:fs/promises";
import { extname } from "node:path";
import { Hono, type Context } from "hono";
import { quoted } from "../../model/diagnostic.ts";
import { DEFAULT_MESH } from "../../model/resource.ts";
import type { ApiContext } from "../context.ts";
import { ApiError } from "../errors.ts";
import { MeshOverview, tagged, type Tagged } from "../gui/overview.ts";
import { endpointsView } from "../gui/topology.ts";

// A browser needs the compiled files, whether this runs from pkg/ or from dist/.
const FILES = new URL("../../../dist/api/gui/browser/", import.meta.url);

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

function data(c: Context, { json, tag }: Tagged, more: Record<string, string> = {}): Response {
  const headers = { ...HEADERS, ...more, etag: tag };
  // A proxy in front may have made the tag a weak one.
  return c.req.header("if-none-match")?.includes(tag)
    ? c.body(null, 304, headers)
    : c.body(json, 200, { ...headers, "content-type": "application/json" });
}

export function guiRoutes(context: ApiContext): Hono {
  const overviews = new Map<string, MeshOverview>();
  const { store } = context.internals;
  /** Of the mesh that is asked for. If none is, of the default one, or of the first if the default one is empty. */
  function overview(c: Context) {
    const names = store.meshes().map(({ mesh }) => mesh);
    const [first = DEFAULT_MESH] = names;
    const mesh = c.req.query("mesh") || (names.includes(DEFAULT_MESH) ? DEFAULT_MESH : first);
    // The default mesh needs no resource to exist.
    const meshes = [...new Set([DEFAULT_MESH, ...names])];
    for (const name of overviews.keys()) if (!meshes.includes(name)) overviews.delete(name);
    if (!meshes.includes(mesh))
      throw new ApiError(404, `there is no mesh ${quoted(mesh)}; choose another`, [], { meshes });
    const found = overviews.get(mesh) ?? new MeshOverview(context, mesh);
    overviews.set(mesh, found);
    return found.read();
  }

  return new Hono()
    .get("/gui", (c) => file(c, "index.html"))
    .get("/gui/", (c) => c.redirect("../gui"))
    .get("/gui/assets/:name{[a-z-]+\\.(?:js|css|svg)}", (c) => file(c, c.req.param("name")))
    .get("/gui/data", async (c) => {
      const reading = await overview(c);
      // These are headers so that they also come with a 304.
      return data(c, reading, {
        "x-age-ms": String(Math.round(performance.now() - reading.startedAt)),
        "x-revisions-behind": String(context.plane.revision - reading.revision),
      });
    })
    .get("/gui/endpoints", async (c) =>
      data(c, tagged(endpointsView((await overview(c)).topology, c.req.query("service") ?? ""))),
    );
}
