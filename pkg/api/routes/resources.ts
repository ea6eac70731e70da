// Kuma's routes for resources, and ours for several at once.
import { Hono, type Context } from "hono";
import { API_OWNER, type Internals } from "../../control-plane/internals.ts";
import { quoted } from "../../model/diagnostic.ts";
import type { Document } from "../../model/yaml.ts";
import type { Definition } from "../../sources/catalog.ts";
import { bodyDocuments } from "../bodies.ts";
import type { ApiContext } from "../context.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { callerOf } from "../guards.ts";
import { keyOf, kindAt, type ApiKind } from "../kinds.ts";
import { isNamedBy, parsedKri } from "../kri.ts";
import { page } from "../pages.ts";
import { definitionOf, definitionsOf, listFilter } from "../reading/listing.ts";
import { formattedResource, shownResource } from "../reading/shown.ts";
import { asObject, ownMeta } from "../views.ts";
import { deleteResources, isKumaRecord, putResources, type WriteResult } from "../writes.ts";

/** The body of a PUT, which must be the resource that the path names. It may leave its mesh to the path. */
function namedDocument(internals: Internals, documents: readonly Document[], kind: ApiKind, key: string): Document {
  if (documents.length !== 1) throw new ApiError(400, "the body must be one resource; POST several to /_apply");
  const [wanted, written] = [key.split("/"), asObject(documents[0]?.value)];
  const document = { value: kind.scope === "Mesh" && "type" in written ? { mesh: wanted[1], ...written } : written };
  const { parsed } = internals.store.catalog.read(API_OWNER, [document])[0] ?? {};
  if (parsed?.skipped) throw invalidParameter("apiVersion", `is not that of a ${kind.name}; correct it`, "body");
  const given = parsed?.key?.split("/") ?? wanted;
  // One with no readable name is refused for that when it is checked.
  const parameters = ["type", "mesh", "name"].flatMap((field, index) =>
    given[index] === wanted[index] || (field === "mesh" && kind.scope === "Global")
      ? []
      : { field, reason: `differs from the path's, ${quoted(wanted[index])}; make them the same` },
  );
  if (parameters.length > 0) throw new ApiError(400, "the body is not the resource that the path names", parameters);
  return document;
}

const ADVICE = new Set(["no-match", "proxy-file"]);

export function resourceRoutes({ internals }: ApiContext): Hono {
  const list = (c: Context, kind: ApiKind, mesh?: string) => {
    const wanted = listFilter(internals, c.req, `${mesh === undefined ? "" : "/meshes/{mesh}"}/${kind.path}`);
    return c.json(
      page(c.req, definitionsOf(internals, kind.name, mesh).filter(wanted), (each) => shownResource(internals, each)),
    );
  };
  const named = (c: Context) => {
    const { mesh, kind: path = "", name = "" } = c.req.param();
    const kind = kindAt(internals, path, mesh === undefined ? "Global" : "Mesh");
    return { kind, key: keyOf(kind, mesh, name) };
  };
  const shown = (c: Context, definition: Definition) =>
    Response.json(formattedResource(internals, definition, c.req.query()));
  const written = (c: Context, { revision, resources: [first], diagnostics }: WriteResult) => {
    // As in Kuma, these are about the resource itself. Advice on the mesh and on hosts is in /_apply's answer.
    const own = diagnostics.filter(
      ({ resource, code }) => (!first || resource === first.resource) && !ADVICE.has(code),
    );
    const warnings = own.map(({ field, message }) => (field === null ? message : `${field}: ${message}`));
    return c.json(warnings.length > 0 ? { warnings } : {}, first?.result === "created" ? 201 : 200, {
      "Meshloom-Revision": String(revision),
    });
  };

  const app = new Hono();
  app.post("/_apply", async (c) => c.json(await putResources(internals, await bodyDocuments(c.req), callerOf(c))));
  app.post("/_delete", async (c) => {
    const definitions = internals.store.catalog.read(API_OWNER, await bodyDocuments(c.req));
    const keys = definitions.flatMap(({ parsed }, index) => {
      if (parsed.key === undefined && !parsed.skipped)
        throw invalidParameter(`[${index}]`, "names no resource; give its type and name", "body");
      return parsed.key ?? [];
    });
    return c.json(await deleteResources(internals, keys, callerOf(c)));
  });
  app.get("/_kri/:kri", (c) => {
    const wanted = parsedKri(internals, c.req.param("kri"));
    const found = definitionsOf(internals, wanted.kind).find((each) => isNamedBy(wanted, ownMeta(each)));
    if (!found) throw new ApiError(404, `nothing has the KRI ${quoted(c.req.param("kri"))}; check its parts`);
    return shown(c, found);
  });
  // A kind that is in meshes is listed across all of them here.
  app.get("/:kind", (c) => list(c, kindAt(internals, c.req.param("kind"))));
  app.get("/meshes/:mesh/:kind", (c) => list(c, kindAt(internals, c.req.param("kind"), "Mesh"), c.req.param("mesh")));
  for (const path of ["/:kind/:name", "/meshes/:mesh/:kind/:name"]) {
    app.get(path, (c) => shown(c, definitionOf(internals, named(c).key)));
    app.delete(path, async (c) => written(c, await deleteResources(internals, [named(c).key], callerOf(c))));
    app.put(path, async (c) => {
      const documents = await bodyDocuments(c.req);
      const put = async (document: Document) => written(c, await putResources(internals, [document], callerOf(c)));
      // Such a kind has no path here, but a refusal would stop kumactl in the middle of an export.
      if (documents.length === 1 && isKumaRecord(documents[0]!)) return put(documents[0]!);
      const { kind, key } = named(c);
      return put(namedDocument(internals, documents, kind, key));
    });
  }
  return app;
}
