// A Service's status is its record: the addresses are in `loadBalancer.ingress`, and the backend is in a condition.
import { isDeepStrictEqual } from "node:util";
import { z } from "zod";
import type { Balanced } from "../../context/tables/balanced.ts";
import type { Finding } from "../../model/diagnostic.ts";
import { ipAddress } from "../../model/fields.ts";
import { BACKEND_PROTOCOLS, type Allocation } from "../../model/kinds/load-balancer.ts";
import type { ApiObject } from "./api.ts";

/** It also marks the status as ours. Not an annotation, which anyone who may edit the Service could forge or drop. */
const BACKEND = "meshloom.io/Backend";
const ADDRESS_ERROR = "meshloom.io/AddressError";
const PORTS_ERROR = "LoadBalancerPortsError";

const serviceStatus = z.object({
  loadBalancer: z.object({ ingress: z.array(z.looseObject({ ip: z.string().optional() })).optional() }).optional(),
  conditions: z
    .array(z.looseObject({ type: z.string(), status: z.string(), reason: z.string(), message: z.string() }))
    .optional(),
});

function statusOf({ status }: ApiObject) {
  const { loadBalancer, conditions = [] } = serviceStatus.safeParse(status).data ?? {};
  return { ingress: loadBalancer?.ingress ?? [], conditions };
}

export function recordedAllocation(service: ApiObject): Allocation | undefined {
  const { ingress, conditions } = statusOf(service);
  const mark = conditions.find(({ type }) => type === BACKEND);
  return (
    mark && {
      addresses: ingress.flatMap(({ ip }) => ipAddress.safeParse(ip).data ?? []),
      backend: BACKEND_PROTOCOLS.find((backend) => backend === mark.reason),
    }
  );
}

/** What there is to say of a Service that is ours. */
export interface Standing {
  readonly allocation: Allocation;
  readonly balanced: Balanced;
  readonly problems: readonly Finding[];
}

export interface Notice {
  readonly type: "Normal" | "Warning";
  readonly reason: string;
  readonly message: string;
}

function conditionsOf({ allocation: { backend }, balanced: { unserved }, problems }: Standing) {
  const carries = `the backend carries ${backend === "L3" ? "TCP and UDP" : backend}`;
  const conditions = [{ type: BACKEND, reason: String(backend), message: carries }];
  if (problems.length > 0) {
    const reason = problems[0]?.code === "address-conflict" ? "AddressConflict" : "NoAddress";
    conditions.push({ type: ADDRESS_ERROR, reason, message: problems.map(({ message }) => message).join(". ") });
  }
  if (unserved.length > 0) {
    const ports = unserved.map(({ port, protocol }) => `${port}/${protocol}`).join(", ");
    const message = `${carries}, so these ports are not served: ${ports}`;
    conditions.push({ type: PORTS_ERROR, reason: "LoadBalancerMixedProtocolNotSupported", message });
  }
  return conditions;
}

function ingressOf({ allocation, balanced: { served, unserved } }: Standing) {
  const ports = [
    ...served.map(({ port, transport }) => ({ port, protocol: transport })),
    ...unserved.map(({ port, protocol }) => ({ port, protocol, error: "meshloom.io/ProtocolNotSupported" })),
  ];
  return allocation.addresses.map((ip) => ({ ip, ipMode: "Proxy", ...(ports.length > 0 && { ports }) }));
}

function allocationNotices(before: Allocation | undefined, after: Allocation | undefined): Notice[] {
  const [had, has] = [before?.addresses.join(", "), after?.addresses.join(", ")];
  const notices: Notice[] = [];
  if (has && has !== had) notices.push({ type: "Normal", reason: "AddressAssigned", message: `is served on ${has}` });
  if (had && !has) notices.push({ type: "Normal", reason: "AddressReleased", message: `is no longer on ${had}` });
  if (before && after && before.backend !== after.backend) {
    const message = `the backend changed from ${before.backend} to ${after.backend}; the address and the ports that remain are not disturbed`;
    notices.push({ type: "Normal", reason: "Recreated", message });
  }
  return notices;
}

/** The merge patch that brings the status into line, if it is not, and what is news in it. No standing clears it. */
export function statusUpdate(
  service: ApiObject,
  standing: Standing | undefined,
): { status: object; notices: Notice[] } | undefined {
  const [present, before] = [statusOf(service), recordedAllocation(service)];
  if (!standing && !before) return undefined;
  const own = standing ? conditionsOf(standing) : [];
  const ingress = standing ? ingressOf(standing) : [];
  const earlier = (type: string) => present.conditions.find((each) => each.type === type && each.status === "True");
  const fresh = own.filter(({ type, message }) => earlier(type)?.message !== message);
  const others = present.conditions.filter(({ type }) => ![BACKEND, ADDRESS_ERROR, PORTS_ERROR].includes(type));
  const sameConditions = fresh.length === 0 && others.length + own.length === present.conditions.length;
  if (sameConditions && before?.backend === standing?.allocation.backend && isDeepStrictEqual(ingress, present.ingress))
    return undefined;

  const now = new Date().toISOString().replace(/\.\d+/, "");
  const conditions = own.map((condition) => ({
    ...condition,
    status: "True",
    lastTransitionTime: earlier(condition.type)?.lastTransitionTime ?? now,
  }));
  const warnings = fresh.flatMap(({ type, reason, message }): Notice[] =>
    type === BACKEND ? [] : [{ type: "Warning", reason, message }],
  );
  return {
    status: { loadBalancer: { ingress }, conditions: [...others, ...conditions] },
    notices: [...allocationNotices(before, standing?.allocation), ...warnings],
  };
}
