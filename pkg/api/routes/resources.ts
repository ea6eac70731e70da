// Kuma's routes for resources, and ours for several at once.
import { Hono, type Context, type HonoRequest } from "hono";
import { API_OWNER, type Internals } from "../../control-plane/internals.ts";
import { quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundTags } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { EXTERNAL_SERVICE } from "../../model/kinds/services.ts";
import { hasLabels, type Resource } from "../../model/resource.ts";
import { fileDocuments, FileError, type Document } from "../../model/yaml.ts";
import type { Definition } from "../../sources/catalog.ts";
import type { ApiContext } from "../context.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { apiKinds, keyOf, kindAt, type ApiKind } from "../kinds.ts";
import { isNamedBy, parsedKri } from "../kri.ts";
import { MAX_BODY_BYTES } from "../limits.ts";
import { page } from "../pages.ts";
import { asObject, definitionOf, ownMeta, shownMeta, shownResource } from "../views.ts";
import { deleteResources, putResources, type WriteResult } from "../writes.ts";

async function bodyBytes(request: HonoRequest): Promise<Buffer> {
  const tooLarge = () => new ApiError(413, `the body is larger than ${MAX_BODY_BYTES / 2 ** 20} MiB; send it in parts`);
  if (Number(request.header("content-length")) > MAX_BODY_BYTES) throw tooLarge();
  const chunks: Uint8Array[] = [];
  let size = 0;
  for await (const chunk of request.raw.body?.values({ preventCancel: true }) ?? []) {
    if ((size += chunk.length) > MAX_BODY_BYTES) throw tooLarge();
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

/** JSON or YAML, whatever the Content-Type says. */
async function bodyDocuments(request: HonoRequest): Promise<Document[]> {
  const bytes = await bodyBytes(request);
  try {
    return fileDocuments(bytes, "").map(({ value }) => ({ value }));
  } catch (error) {
    if (!(error instanceof FileError)) throw error;
    throw new ApiError(400, `the body ${error.message}${error.line === undefined ? "" : ` (line ${error.line})`}`);
  }
}

function tagSets(resource: Resource | undefined): Labels[] {
  if (isKind(EXTERNAL_SERVICE, resource)) return [resource.spec.tags];
  if (!isKind(DATAPLANE, resource)) return [];
  return [...resource.spec.inbounds.map((inbound) => inboundTags(resource, inbound)), resource.spec.gatewayTags ?? {}];
}

/** `name`, `tag=KEY:VALUE` and `filter[labels.KEY]=VALUE`. */
function listFilter(internals: Internals, request: HonoRequest, route: string): (definition: Definition) => boolean {
  const labels = Object.entries(request.query()).flatMap(([parameter, value]): [string, string][] => {
    if (!parameter.startsWith("filter[")) return [];
    const [, label] = /^filter\[labels\.([^\]]+)\]$/.exec(parameter) ?? [];
    if (label !== undefined) return [[label, value]];
    throw invalidParameter(`${route}.${parameter}`, "is not a filter that we have; write filter[labels.KEY]=VALUE");
  });
  const tags = (request.queries("tag") ?? []).map((tag): [string, string] => {
    const [, key, value = ""] = /^([^:]+):(.*)$/.exec(tag) ?? [];
    if (key === undefined) throw invalidParameter("tag", `${quoted(tag)} is not a tag; write KEY:VALUE`);
    return [key, value];
  });
  const [wantedLabels, wantedTags, part] = [
    Object.fromEntries(labels),
    Object.fromEntries(tags),
    request.query("name"),
  ];
  return (definition) => {
    const meta = shownMeta(internals, ownMeta(definition));
    const isTagged = tags.length === 0 || tagSets(definition.parsed.resource).some((set) => hasLabels(set, wantedTags));
    return isTagged && meta.name.includes(part ?? "") && hasLabels(meta.labels, wantedLabels);
  };
}

const definitionsOf = (internals: Internals, kind: string, mesh?: string): Definition[] =>
  internals.store.catalog
    .keys(mesh === undefined ? `${kind}/` : `${kind}/${mesh}/`)
    .map((key) => definitionOf(internals, key));

/** The body of a PUT, which must be the resource that the path names. It may leave its mesh to the path. */
function namedDocument(internals: Internals, documents: readonly Document[], kind: ApiKind, key: string): Document {
  if (documents.length !== 1) throw new ApiError(400, "the body must be one resource; POST several to /_apply");
  const [wanted, written] = [key.split("/"), asObject(documents[0]?.value)];
  const document = { value: kind.scope === "Mesh" && "type" in written ? { mesh: wanted[1], ...written } : written };
  const { parsed } = internals.store.catalog.read(API_OWNER, [document])[0] ?? {};
  if (parsed?.skipped) throw invalidParameter("apiVersion", `is not that of a ${kind.name}; correct it`);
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
  const written = (c: Context, { revision, resources: [first], diagnostics }: WriteResult) => {
    // As in Kuma, these are about the resource itself. Advice on the mesh and on hosts is in /_apply's answer.
    const own = diagnostics.filter(({ resource, code }) => resource === first?.resource && !ADVICE.has(code));
    const warnings = own.map(({ field, message }) => (field === null ? message : `${field}: ${message}`));
    return c.json(warnings.length > 0 ? { warnings } : {}, first?.result === "created" ? 201 : 200, {
      "Meshloom-Revision": String(revision),
    });
  };

  const app = new Hono();
  app.post("/_apply", async (c) => c.json(await putResources(internals, await bodyDocuments(c.req))));
  app.post("/_delete", async (c) => {
    const definitions = internals.store.catalog.read(API_OWNER, await bodyDocuments(c.req));
    const keys = definitions.flatMap(({ parsed }, index) => {
      if (parsed.key === undefined && !parsed.skipped)
        throw invalidParameter(`[${index}]`, "names no resource; give its type and name");
      return parsed.key ?? [];
    });
    return c.json(await deleteResources(internals, keys));
  });
  app.get("/_kri/:kri", (c) => {
    const wanted = parsedKri(c.req.param("kri"));
    const kind = apiKinds(internals).find(({ shortName }) => shortName === wanted.shortName);
    const found = (kind ? definitionsOf(internals, kind.name) : []).find((each) => isNamedBy(wanted, ownMeta(each)));
    if (!found) throw new ApiError(404, `nothing has the KRI ${quoted(c.req.param("kri"))}; check its parts`);
    return Response.json(shownResource(internals, found));
  });
  // A kind that is in meshes is listed across all of them here.
  app.get("/:kind", (c) => list(c, kindAt(internals, c.req.param("kind"))));
  app.get("/meshes/:mesh/:kind", (c) => list(c, kindAt(internals, c.req.param("kind"), "Mesh"), c.req.param("mesh")));
  for (const path of ["/:kind/:name", "/meshes/:mesh/:kind/:name"]) {
    app.get(path, (c) => Response.json(shownResource(internals, definitionOf(internals, named(c).key))));
    app.delete(path, async (c) => written(c, await deleteResources(internals, [named(c).key])));
    app.put(path, async (c) => {
      const { kind, key } = named(c);
      return written(
        c,
        await putResources(internals, [namedDocument(internals, await bodyDocuments(c.req), kind, key)]),
      );
    });
  }
  return app;
}
