// Decides whether a stream may be the proxy that it claims to be, and records the Dataplane that it brings.
import { isDeepStrictEqual } from "node:util";
import { status } from "@grpc/grpc-js";
import { meshState, resourceOf } from "../../context/state.ts";
import { hasFeature, HEALTH_FEATURE } from "../../envoy/bootstrap.ts";
import type { Node } from "../../envoy/types.ts";
import { parsedProxyId } from "../../generate/plan/plan.ts";
import { AGENT_FEATURE } from "../../model/agent-protocol.ts";
import { quoted } from "../../model/diagnostic.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND } from "../../model/kinds/health.ts";
import { MESH } from "../../model/kinds/mesh.ts";
import { DEFAULT_MESH } from "../../model/resource.ts";
import type { MeshStore } from "../../sources/mesh-store.ts";
import { OPEN, type Grant } from "../../xds/access/gate.ts";
import type { Logger } from "../../xds/logger.ts";
import { nameFault, registrationFault, workloadFault } from "./admission.ts";
import { carriedDataplane, refusal } from "./carried.ts";
import { checksOf } from "./checks.ts";
import { keyOfProxy, type Registration, type Registrations } from "./registrations.ts";
import type { registrationSettings } from "./settings.ts";

type Host = { readonly store: MeshStore; readonly logger: Logger };
type Limits = ReturnType<typeof registrationSettings>;

/** A new registration is stored when its proxy is up, which spares a write, or else after this long. */
const UNSTORED_MS = 5000;

function unreportedOf(node: Node, dataplane: Dataplane): Registration["unreported"] {
  // Another bootstrap may name its admin port and yet have no HDS, but a probe is always waited for.
  const checks = checksOf(hasFeature(node, HEALTH_FEATURE) ? node : {}, dataplane).map(({ inbound }) => inbound);
  return { ...(checks.length > 0 && { checks }), ...(hasFeature(node, AGENT_FEATURE) && { agent: [EVERY_INBOUND] }) };
}

export class Registrar {
  readonly #registrations: Registrations;
  readonly #host: Host;
  readonly #limits: Limits;

  constructor(registrations: Registrations, host: Host, limits: Limits) {
    this.#registrations = registrations;
    this.#host = host;
    this.#limits = limits;
  }

  /** From whichever source. */
  dataplaneOf(id: string): Dataplane | undefined {
    const { mesh, name } = parsedProxyId(id);
    if (!this.#registrations.isDefinedElsewhere(id)) return this.#registrations.dataplaneOf(id);
    return resourceOf(meshState(this.#host.store.snapshot, mesh), DATAPLANE, name);
  }

  /** Why a credential that allows the node's id still may not have its Dataplane, if it may not. */
  accessFault(grant: Grant, id: string): string | undefined {
    if (grant === OPEN) return undefined;
    // A Pod keeps every other Dataplane from its name, and so registers none, but a LoadBalancer is another kind.
    if ("isPod" in grant && this.#registrations.isLoadBalancer(id))
      return `${quoted(id)} is also a LoadBalancer, which a Pod's token is not for; rename one of them`;
    const [registered, dataplane] = [this.#registrations.dataplaneOf(id), this.dataplaneOf(id)];
    if (!dataplane)
      return (
        grant.workload && `there is no Dataplane ${quoted(id)}; define it, or have the proxy bring it with --dataplane`
      );
    const fault = registered ? registrationFault(grant, registered) : workloadFault(grant, dataplane);
    return (
      fault && `the Dataplane ${quoted(id)} is another workload's; choose another name, or use that workload's token`
    );
  }

  /** Nothing, if the node carries no Dataplane. Throws `Refusal` if it may not register the one that it does. */
  register(node: Node, grant: Grant, holder: string | undefined, isNameInUse: boolean): Registration | undefined {
    const [{ id = "" }, registrations] = [node, this.#registrations];
    const { document, dataplane } = carriedDataplane(node, grant, registrations) ?? {};
    if (!dataplane) return undefined;
    const earlier = registrations.dataplaneOf(id) && registrations.get(id);
    const fault =
      grant === OPEN ? undefined : (registrationFault(grant, dataplane) ?? (earlier && this.accessFault(grant, id)));
    if (fault !== undefined) throw refusal(status.PERMISSION_DENIED, fault);
    if (!earlier) this.#checkNew(id, grant, dataplane, holder);
    const isSame = isDeepStrictEqual(earlier?.dataplane, document);
    if (isNameInUse && !isSame)
      throw refusal(
        status.ALREADY_EXISTS,
        `name: another proxy is connected as ${id}; give each instance a name of its own`,
      );

    const [unreported, reconnectsQuickly] = [unreportedOf(node, dataplane), hasFeature(node, HEALTH_FEATURE)];
    if (isSame && isDeepStrictEqual(earlier?.unreported, unreported)) return earlier;
    const registration = { dataplane: document, isUp: false, ...(holder && { holder }), unreported, reconnectsQuickly };
    registrations.forget(id);
    registrations.set(id, registration, UNSTORED_MS);
    const change = earlier ? "updated" : "created";
    this.#host.logger.info({ resource: keyOfProxy(id), change, by: holder ?? id }, "proxy registered");
    return registration;
  }

  #checkNew(id: string, grant: Grant, dataplane: Dataplane, holder: string | undefined): void {
    const [registrations, { mesh }, { atMost, perTokenAtMost }] = [this.#registrations, dataplane, this.#limits];
    const state = meshState(this.#host.store.snapshot, mesh);
    if (registrations.isDefinedElsewhere(id))
      throw refusal(
        status.ALREADY_EXISTS,
        `name: ${id} is already defined by another source; choose another name, or run it with --proxy ${id}`,
      );
    const fault = grant === OPEN ? undefined : nameFault(grant, state, dataplane);
    if (fault !== undefined) throw refusal(status.PERMISSION_DENIED, fault);
    if (mesh !== DEFAULT_MESH && !resourceOf(state, MESH, mesh))
      throw refusal(status.NOT_FOUND, `mesh: there is no Mesh ${quoted(mesh)}; correct the name, or add the Mesh`);
    if (registrations.count() >= atMost || (holder && registrations.count(holder) >= perTokenAtMost))
      throw refusal(
        status.FAILED_PRECONDITION,
        `too many are registered; the limits are ${atMost} in all, and ${perTokenAtMost} for one workload's tokens`,
      );
  }
}
