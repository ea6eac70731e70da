// Which resources the API has: those that are written or registered, and those that follow from them.
import type { HonoRequest } from "hono";
import { generatedResource, generatedResources } from "../../context/generated.ts";
import { meshState, type MeshState } from "../../context/state.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { compareText, quoted } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import { DATAPLANE, inboundTags } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { EXTERNAL_SERVICE } from "../../model/kinds/services.ts";
import { DEFAULT_MESH, hasLabels, type Resource } from "../../model/resource.ts";
import { oncePer, remembered } from "../../policy/match/label-index.ts";
import type { Definition } from "../../sources/catalog.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { ownMeta, shownMeta } from "../views.ts";

const DEFAULT_MESH_KEY = `${MESH.name}/${DEFAULT_MESH}/${DEFAULT_MESH}`;

const derived = ({ store }: Internals, values: readonly (object | undefined)[]): Definition[] =>
  store.catalog
    .read(
      "the mesh's other resources",
      values.flatMap((value) => (value ? { value } : [])),
    )
    // A plugin may have a kind of its own called Workload.
    .filter(({ parsed: { resource } }) => resource && !resource.isCustom);

const generatedByKind = oncePer((_: MeshState) => new Map<string, Definition[]>());

/** Kept with the mesh's state, since a client asks for one page after another. */
function generatedIn(internals: Internals, state: MeshState, kind: string): Definition[] {
  return remembered(generatedByKind(state), kind, () => derived(internals, generatedResources(state, kind)));
}

/** kumactl exports only the meshes that are listed, so `default` is listed once it has a resource. */
const impliedMesh = ({ store }: Internals) =>
  store.snapshot.has(DEFAULT_MESH) && !store.catalog.definition(DEFAULT_MESH_KEY)
    ? { type: MESH.name, name: DEFAULT_MESH }
    : undefined;

export function definitionOf(internals: Internals, key: string): Definition {
  const [kind = "", mesh = "", name = ""] = key.split("/");
  const { catalog, snapshot } = internals.store;
  const definition =
    catalog.definition(key) ??
    derived(internals, [
      key === DEFAULT_MESH_KEY ? impliedMesh(internals) : generatedResource(meshState(snapshot, mesh), kind, name),
    ])[0];
  if (definition?.parsed.key === key) return definition;
  throw new ApiError(404, `${key} does not exist; check its kind, mesh and name`);
}

/** The mesh that is named, or else all of them. */
export function meshesOf({ store }: Internals, mesh: string | undefined) {
  if (mesh === undefined) return store.meshes();
  if (mesh === DEFAULT_MESH || store.snapshot.has(mesh)) return [meshState(store.snapshot, mesh)];
  throw new ApiError(404, `the mesh ${quoted(mesh)} does not exist; see /meshes`);
}

/** In order of mesh and name. */
export function definitionsOf(internals: Internals, kind: string, mesh?: string): Definition[] {
  const { catalog, snapshot } = internals.store;
  const written = catalog
    .keys(mesh === undefined ? `${kind}/` : `${kind}/${mesh}/`)
    .flatMap((key) => catalog.definition(key) ?? []);
  // A mesh whose resources are all invalid is in no snapshot.
  const states = mesh !== undefined && written.length > 0 ? [meshState(snapshot, mesh)] : meshesOf(internals, mesh);
  const generated =
    kind === MESH.name
      ? derived(internals, [impliedMesh(internals)])
      : states.flatMap((state) => generatedIn(internals, state, kind));
  return [...written, ...generated.filter(({ parsed }) => !catalog.definition(parsed.key))]
    .map((definition) => ({ definition, ...ownMeta(definition) }))
    .toSorted((a, b) => compareText(a.mesh, b.mesh) || compareText(a.name, b.name))
    .map(({ definition }) => definition);
}

function tagSets(resource: Resource | undefined): Labels[] {
  if (isKind(EXTERNAL_SERVICE, resource)) return [resource.spec.tags];
  if (!isKind(DATAPLANE, resource)) return [];
  const { inbounds, gatewayTags = resource.labels } = resource.spec;
  return [...inbounds.map((inbound) => inboundTags(resource, inbound)), gatewayTags];
}

function wantedLabels(request: HonoRequest, route: string, others: readonly string[]): Labels {
  const filters = Object.entries(request.queries()).filter(
    ([key]) => key.startsWith("filter[") && !others.includes(key),
  );
  return Object.fromEntries(
    filters.map(([parameter, [value = "", ...more]]) => {
      const [, label] = /^filter\[labels\.([^\]]+)\]$/.exec(parameter) ?? [];
      if (label === undefined)
        throw invalidParameter(`${route}.${parameter}`, "is not a filter that we have; write filter[labels.KEY]=VALUE");
      if (more.some((each) => each !== value))
        throw invalidParameter(`${route}.${parameter}`, "is given with several values; keep one");
      return [label, value];
    }),
  );
}

/** Every gateway here is a delegated one. */
const GATEWAY_FILTERS = new Map<string, (isGateway: boolean) => boolean>([
  ["", () => true],
  ["true", (isGateway) => isGateway],
  ["delegated", (isGateway) => isGateway],
  ["false", (isGateway) => !isGateway],
  ["builtin", () => false],
]);

/**
 * `name`, `tag=KEY:VALUE`, `gateway` and `filter[labels.KEY]=VALUE`. In an overview a part of a tag's value is enough,
 * and the caller filters by status.
 */
export function listFilter(
  internals: Internals,
  request: HonoRequest,
  route: string,
  { isOverview = false } = {},
): (definition: Definition) => boolean {
  const labels = wantedLabels(request, route, isOverview ? ["filter[status]"] : []);
  const tags = (request.queries("tag") ?? []).map((tag): [string, string] => {
    const [, key, value = ""] = /^([^:]+):(.*)$/.exec(tag) ?? [];
    if (key === undefined) throw invalidParameter("tag", `${quoted(tag)} is not a tag; write KEY:VALUE`);
    return [key, value];
  });
  const hasTags = (set: Labels) =>
    tags.every(([key, value]) =>
      Object.hasOwn(set, key) && isOverview ? value === "*" || set[key]?.includes(value) : set[key] === value,
    );
  const [part = "", gateway = ""] = [request.query("name"), request.query("gateway")];
  const fitsGateway = GATEWAY_FILTERS.get(gateway.toLowerCase());
  if (!fitsGateway)
    throw invalidParameter(`${route}.gateway`, `is ${quoted(gateway)}; write true, false, delegated or builtin`);
  return (definition) => {
    const [meta, { resource }] = [shownMeta(internals, ownMeta(definition)), definition.parsed];
    return (
      meta.name.includes(part) &&
      hasLabels(meta.labels, labels) &&
      (tags.length === 0 || tagSets(resource).some(hasTags)) &&
      fitsGateway(isKind(DATAPLANE, resource) && resource.spec.gatewayTags !== undefined)
    );
  };
}
