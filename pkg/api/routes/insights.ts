// Kuma's overviews and insights: which proxies and services are online.
import { Hono, type HonoRequest } from "hono";
import { meshState, resourcesOf, type MeshState } from "../../context/state.ts";
import { issuers } from "../../context/tables/identities.ts";
import type { Service } from "../../context/types.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { withoutKeys } from "../../inspect/redact.ts";
import { compareText, quoted } from "../../model/diagnostic.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import type { Definition } from "../../sources/catalog.ts";
import type { ApiContext } from "../context.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { apiKinds } from "../kinds.ts";
import { page } from "../pages.ts";
import { definitionsOf, listFilter, meshesOf } from "../reading/listing.ts";
import { shownEnvelope, withRealStates } from "../reading/shown.ts";
import { isConnected, portIdsOf, proxyStatus, STATUSES } from "../reading/status.ts";

/** An issuer's name starts with the sort of resource that defines it. */
const backendName = (issuer: string) => issuer.slice(issuer.indexOf(".") + 1);

function dataplaneInsight(internals: Internals, { mesh, name }: Dataplane): object {
  const [id, state] = [`${mesh}.${name}`, meshState(internals.store.snapshot, mesh)];
  const [presence, identity] = [internals.presenceOf(id), state.get("identities", name)];
  // Kuma's clients take a subscription with no `disconnectTime` for an open one.
  const subscription = presence &&
    (presence.isConnected || presence.disconnectedAt) && {
      id,
      controlPlaneInstanceId: presence.replica,
      connectTime: presence.connectedAt ?? presence.disconnectedAt,
      disconnectTime: presence.isConnected ? undefined : presence.disconnectedAt,
    };
  return {
    subscriptions: subscription ? [subscription] : [],
    mTLS: identity && {
      issuedBackend: backendName(identity.issuer),
      supportedBackends: issuers(state).map((issuer) => backendName(issuer.name)),
    },
  };
}

/** An overview is of the version that is in force. */
function inForce({ store }: Internals, key = ""): { definition: Definition; dataplane: Dataplane } | undefined {
  const definition = store.catalog.lastGood(key);
  const dataplane = definition?.parsed.resource;
  return definition && isKind(DATAPLANE, dataplane) ? { definition, dataplane } : undefined;
}

function overview(internals: Internals, { definition, dataplane }: NonNullable<ReturnType<typeof inForce>>): object {
  return {
    ...shownEnvelope(internals, dataplane),
    type: "DataplaneOverview",
    dataplane: withRealStates(internals, definition),
    dataplaneInsight: dataplaneInsight(internals, dataplane),
  };
}

function overviews(internals: Internals, request: HonoRequest, mesh: string | undefined): object {
  const route = `${mesh === undefined ? "" : "/meshes/{mesh}"}/dataplanes/_overview`;
  const written = request.query("filter[status]");
  const status = STATUSES.find((each) => each.toLowerCase() === written?.toLowerCase());
  if (written && !status)
    throw invalidParameter(`${route}.filter[status]`, `is ${quoted(written)}; write one of ${STATUSES.join(", ")}`);
  const isWanted = listFilter(internals, request, route, { isOverview: true });
  const found = definitionsOf(internals, DATAPLANE.name, mesh)
    .flatMap(({ parsed }) => inForce(internals, parsed.key) ?? [])
    .filter(
      ({ definition, dataplane }) => isWanted(definition) && (!status || proxyStatus(internals, dataplane) === status),
    );
  return page(request, found, (each) => overview(internals, each));
}

function dataplaneCounts(internals: Internals, dataplanes: readonly Dataplane[]): object {
  const statuses = dataplanes.map((dataplane) => proxyStatus(internals, dataplane));
  const [online, offline, partiallyDegraded] = STATUSES.map((each) => statuses.filter((one) => one === each).length);
  return { total: dataplanes.length, online, offline, partiallyDegraded };
}

const isExternal = (state: MeshState, service: Service) =>
  portIdsOf(service).some((id) => state.get("protocols", id)?.external);

/** One for each name. A MeshService goes before a tag, as it does in `MeshContext`. */
function servicesOf(state: MeshState): Service[] {
  const ordered = [...state.tables.services.values()].toSorted(
    (a, b) => compareText(a.name, b.name) || compareText(b.kind, a.kind),
  );
  return [...new Map(ordered.map((service) => [service.name, service])).values()];
}

function meshInsight(internals: Internals, state: MeshState): object {
  const [dataplanes, services] = [resourcesOf(state, DATAPLANE), servicesOf(state)];
  const counts = (isGateway: boolean) =>
    dataplaneCounts(
      internals,
      dataplanes.filter(({ spec }) => (spec.gatewayTags !== undefined) === isGateway),
    );
  const totals = apiKinds(internals).flatMap(({ name, scope }) => {
    const total = scope === "Mesh" && definitionsOf(internals, name, state.mesh).length;
    return total ? [[name, { total }] as const] : [];
  });
  const isPolicy = (name: string) => internals.store.registry.plugins.some(({ kind }) => kind.name === name);
  const external = services.filter((service) => isExternal(state, service)).length;
  return {
    type: "MeshInsight",
    name: state.mesh,
    dataplanes: dataplaneCounts(internals, dataplanes),
    dataplanesByType: { standard: counts(false), gateway: counts(true), gatewayDelegated: counts(true) },
    policies: Object.fromEntries(totals.filter(([name]) => isPolicy(name))),
    resources: Object.fromEntries(totals),
    services: { total: services.length, internal: services.length - external, external },
  };
}

function serviceInsight(internals: Internals, state: MeshState, service: Service): object {
  const head = { type: "ServiceInsight", mesh: state.mesh, name: service.name };
  if (isExternal(state, service)) return { ...head, serviceType: "external", status: "not_available", dataplanes: {} };
  // An endpoint from Kubernetes has no proxy to be connected, and goes by its readiness alone.
  const instances = new Map<string, boolean>();
  for (const { source, address, ready } of portIdsOf(service).flatMap((id) => state.get("endpoints", id) ?? [])) {
    const [kind, mesh = "", name = ""] = source.split("/");
    const [key, isUp] = kind === DATAPLANE.name ? [source, isConnected(internals, mesh, name)] : [address, true];
    instances.set(key, ready && isUp && instances.get(key) !== false);
  }
  const [total, online] = [instances.size, [...instances.values()].filter(Boolean).length];
  return {
    ...head,
    serviceType: "internal",
    status: online === 0 ? "offline" : online < total ? "partially_degraded" : "online",
    dataplanes: { total, online, offline: total - online },
  };
}

function serviceInsights(internals: Internals, request: HonoRequest, mesh: string | undefined): object {
  const types = request.query("type")?.toLowerCase().split(",").filter(Boolean) ?? [];
  const unknown = types.find((type) => !/^(internal|external|gateway_(builtin|delegated))$/.test(type));
  if (unknown)
    throw invalidParameter("type", `${quoted(unknown)} is not a type of service; write internal or external`);
  const found = meshesOf(internals, mesh).flatMap((state) =>
    servicesOf(state)
      .filter(({ name }) => name.includes(request.query("name") ?? ""))
      .filter((service) => types.length === 0 || types.includes(isExternal(state, service) ? "external" : "internal"))
      .map((service) => ({ state, service })),
  );
  return page(request, found, ({ state, service }) => serviceInsight(internals, state, service));
}

export function insightRoutes({ internals }: ApiContext): Hono {
  const app = new Hono();
  const answer = (
    paths: string[],
    body: (request: HonoRequest, named: Record<string, string | undefined>) => unknown,
  ) => app.on("GET", paths, ({ req }) => Response.json(withoutKeys(body(req, req.param()))));
  const inAnyMesh = (path: string) => [path, `/meshes/:mesh${path}`];

  answer(["/dataplanes/_overview", "/dataplanes+insights"].flatMap(inAnyMesh), (request, { mesh }) =>
    overviews(internals, request, mesh),
  );
  answer(
    ["/meshes/:mesh/dataplanes/:name/_overview", "/meshes/:mesh/dataplanes+insights/:name"],
    (_, { mesh, name }) => {
      const found = inForce(internals, `${DATAPLANE.name}/${mesh}/${name}`);
      if (found) return overview(internals, found);
      throw new ApiError(404, `Dataplane/${mesh}/${name} does not exist or is invalid; check its mesh and name`);
    },
  );
  answer(["/mesh-insights"], (request) =>
    page(request, meshesOf(internals, undefined), (state) => meshInsight(internals, state)),
  );
  answer(["/mesh-insights/:mesh"], (_, { mesh }) => meshInsight(internals, meshesOf(internals, mesh)[0]!));
  answer(inAnyMesh("/service-insights"), (request, { mesh }) => serviceInsights(internals, request, mesh));
  answer(["/meshes/:mesh/service-insights/:name"], (_, { mesh, name }) => {
    const state = meshesOf(internals, mesh)[0]!;
    const service = servicesOf(state).find((each) => each.name === name);
    if (service) return serviceInsight(internals, state, service);
    throw new ApiError(404, `the mesh has no service ${quoted(name)}; see its service-insights`);
  });
  return app;
}
