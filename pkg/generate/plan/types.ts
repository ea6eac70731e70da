import type { Balanced } from "../../context/tables/balanced.ts";
import type { Issuer } from "../../context/tables/identities.ts";
import type { Inbound, ResolvedDestination } from "../../context/types.ts";
import type { Family } from "../../model/addresses.ts";
import type { Finding } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import type { ReachableRef } from "../../model/kinds/dataplane.ts";
import type { Transport } from "../../model/protocol.ts";
import type { Referrer } from "../../model/references.ts";
import type { Sidecar } from "../../policy/hooks.ts";
import { kept, NONE } from "../../util/lists.ts";
import { NO_CLASS, type ProxyClass } from "./proxy-class.ts";

export interface Socket {
  readonly address: string;
  readonly port: number;
}

/** A listener on one of the workload's ports. */
export interface InboundPlan {
  readonly role: "inbound";
  /** Its place in the Dataplane's list. */
  readonly index: number;
  readonly name: string;
  readonly inbound: Inbound;
  readonly tags: Labels;
  readonly listen: Socket;
  readonly workload: Socket;
  /** The capture rules bring its traffic, so it need not bind the port that callers use. */
  readonly isCaptured: boolean;
  readonly proxyClass: ProxyClass;
}

/** A listener that leads to a destination. */
export interface OutboundPlan {
  readonly role: "outbound";
  /** Equal for equal plans. */
  readonly key: string;
  readonly name: string;
  readonly listen: Socket;
  /** Further addresses that it listens at, on the same port. */
  readonly alsoAt: readonly string[];
  /** It does not bind its address, and takes what the capture rules or another listener hand over. */
  readonly virtual: boolean;
  /** Under capture, the addresses besides loopback that may call it. */
  readonly callers?: readonly string[];
  readonly destination: ResolvedDestination;
}

/** An entry of `reachableBackends` or `reachableServices`, and where it was written. */
export interface ReachRef {
  readonly key: string;
  readonly ref: Omit<ReachableRef, "path">;
  readonly from: Referrer;
}

/** One shard of the mesh's services, or the services that one reference picks. */
export type Reach = number | ReachRef;

/** The listener that takes the captured connections of one direction and family. */
export interface CapturePlan {
  readonly role: "capture";
  readonly direction: "inbound" | "outbound";
  readonly family: Family;
  readonly port: number;
  /** A connection that no other listener is for passes through, unless a hook says otherwise. */
  readonly isOpen: boolean;
  readonly closedPorts?: readonly number[];
  readonly runsHooks?: boolean;
}

/** A load balancer's listener for one port of a Service. */
export interface FrontendPlan extends Pick<Balanced, "addresses" | "sourceRanges"> {
  readonly role: "frontend";
  readonly service: string;
  readonly port: number;
  readonly transport: Transport;
}

/** A gRPC client's listener on which every call fails. */
export interface RefusalPlan {
  readonly role: "refusal";
  readonly name: string;
}

export interface CertificatePlan {
  readonly role: "certificate";
  readonly dataplane: string;
  readonly issuer: Issuer;
  readonly uris: readonly string[];
}

/** What a plugin adds: with `sidecar`, by its `ownResources` hook, and otherwise by `resources`. */
export interface AdditionsPlan {
  readonly role: "additions";
  readonly kind: string;
  readonly sidecar?: Sidecar | undefined;
}

/** A part of a plan. All of a proxy's resources follow from these. */
export type PlanItem =
  | InboundPlan
  | OutboundPlan
  | CapturePlan
  | FrontendPlan
  | RefusalPlan
  | CertificatePlan
  | { readonly role: "trust" }
  | AdditionsPlan;

/** What a proxy listens on, what it reaches, and by its class which policies apply to each. It is plain data. */
export interface ProxyPlan {
  /** Why it is sent nothing, if it is not. */
  readonly withheld?: string | undefined;
  readonly proxyClass: ProxyClass;
  readonly certificate?: CertificatePlan | undefined;
  /** The fingerprint of the identity that its TLS listeners are for. */
  readonly tlsIdentity?: string | undefined;
  readonly additions: readonly AdditionsPlan[];
  readonly captures: readonly CapturePlan[];
  readonly inbounds: readonly InboundPlan[];
  readonly outbounds: readonly (OutboundPlan | FrontendPlan | RefusalPlan)[];
  /** What it reaches at virtual IPs. `virtualOutbounds` gives each part's listeners, so no service changes the plan. */
  readonly reach: readonly Reach[];
  /** It is sent the host names of the services that it reaches at their addresses. */
  readonly hasNameTable?: boolean | undefined;
  /** The outbounds that it asks for and has no listener for. */
  readonly closed: readonly OutboundPlan[];
  readonly findings: readonly Finding[];
}

export const EMPTY_PLAN: ProxyPlan = {
  proxyClass: NO_CLASS,
  additions: NONE,
  captures: NONE,
  inbounds: NONE,
  outbounds: NONE,
  reach: NONE,
  closed: NONE,
  findings: NONE,
};

export function outboundPlan(
  name: string,
  { address, port }: Socket,
  destination: ResolvedDestination,
  virtual = false,
  alsoAt: readonly string[] = NONE,
): OutboundPlan {
  const key = `${name} ${[address, ...alsoAt].join()} ${port} ${virtual} ${destination.key}`;
  return { role: "outbound", key, name, listen: { address, port }, alsoAt: kept(alsoAt), virtual, destination };
}
