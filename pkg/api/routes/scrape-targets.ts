// Tells Prometheus which proxies to scrape, in answer to its `http_sd_configs` or its `kuma_sd_configs`.
import { Hono } from "hono";
import { resourcesOf, type Snapshot } from "../../context/state.ts";
import type { Internals } from "../../control-plane/internals.ts";
import { joinedAddress } from "../../envoy/bootstrap.ts";
import { contentHash } from "../../envoy/resource.ts";
import { proxyPolicies } from "../../generate/plan/effective-policies.ts";
import { classOf, sidecarOf } from "../../generate/plan/proxy-class.ts";
import type { Scope } from "../../generate/scope.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import type { Conf } from "../../plugins/mesh-metric/conf.ts";
import meshMetric from "../../plugins/mesh-metric/index.ts";
import { metricLabels } from "../../plugins/mesh-metric/labels.ts";
import { oncePer } from "../../policy/match/label-index.ts";
import { flatMapInSteps, runInSlices } from "../../util/steps.ts";
import { bodyJson } from "../bodies.ts";
import type { ApiContext } from "../context.ts";
import { ApiError } from "../errors.ts";

const ASSIGNMENT = "type.googleapis.com/kuma.observability.v1.MonitoringAssignment";
const ENVOY = { kind: "envoy" } as const;

function targetsOf(scope: Scope, dataplane: Dataplane) {
  const policies = proxyPolicies(scope, classOf(scope, dataplane, ENVOY, false));
  const conf = policies.find(({ plugin }) => plugin.kind.name === meshMetric.kind)?.merged?.conf as Conf | undefined;
  return (conf?.backends?.flatMap(({ prometheus }) => prometheus ?? []) ?? []).map(({ clientId, port, path, tls }) => ({
    clientId,
    name: dataplane.name,
    scheme: tls.mode === "Disabled" ? "http" : "https",
    address: joinedAddress(dataplane.spec.address, port),
    metricsPath: path,
    labels: metricLabels(sidecarOf(dataplane, ENVOY)),
  }));
}

/** Every replica has the same Dataplanes, so it does not matter which one a proxy is connected to. */
function allTargets({ environment, store }: Internals, snapshot: Snapshot) {
  const preview = environment.preview(snapshot);
  const dataplanes = store.meshes().flatMap((state) => resourcesOf(state, DATAPLANE));
  return runInSlices(flatMapInSteps(dataplanes, (each) => targetsOf(preview.scope(each.mesh), each)));
}

export function scrapeTargetRoutes({ internals }: ApiContext): Hono {
  const targetsAt = oncePer((snapshot: Snapshot) => allTargets(internals, snapshot));
  const targetsFor = async (client: unknown) =>
    (await targetsAt(internals.store.snapshot)).flatMap(({ clientId, ...target }) =>
      !clientId || clientId === client ? target : [],
    );
  const app = new Hono();
  app.get("/_scrape-targets", async (c) =>
    c.json(
      (await targetsFor(c.req.query("clientId"))).map(({ name, scheme, address, metricsPath, labels }) => ({
        targets: [address],
        labels: { ...labels, instance: name, __scheme__: scheme, __metrics_path__: metricsPath },
      })),
    ),
  );
  app.post("/v3/:method{discovery:monitoringassignments}", async (c) => {
    const body = await bodyJson(c.req, 65_536, "the body is larger than 64 KiB; send a DiscoveryRequest");
    const request = body as { node?: { id?: unknown } } | null | undefined;
    if (!request) throw new ApiError(400, "the body is not JSON; send a DiscoveryRequest");
    const resources = (await targetsFor(request.node?.id)).map((target) => ({
      "@type": ASSIGNMENT,
      mesh: target.labels.mesh,
      service: target.labels.service,
      targets: [target],
    }));
    return c.json({ versionInfo: contentHash(JSON.stringify(resources)), typeUrl: ASSIGNMENT, resources });
  });
  return app;
}
