import { z } from "zod";
import { addressRange } from "../addresses.ts";
import { ipAddress, nonEmptyText } from "../fields.ts";
import type { Kind } from "../resource.ts";

const loadBalancer = z.object({
  addresses: z.array(addressRange).max(256).default([]),
  loadBalancerClass: nonEmptyText.optional(),
});

export type LoadBalancerSpec = z.output<typeof loadBalancer>;

export const LOAD_BALANCER: Kind<LoadBalancerSpec> = { name: "LoadBalancer", schema: loadBalancer };

export const BACKEND_PROTOCOLS = ["TCP", "UDP", "L3"] as const;

/** What a load-balanced Service's backend carries. `L3` carries both TCP and UDP. */
export type BackendProtocol = (typeof BACKEND_PROTOCOLS)[number];

const allocation = z.object({ addresses: z.array(ipAddress), backend: z.enum(BACKEND_PROTOCOLS).optional() });

export type Allocation = z.output<typeof allocation>;

/** What is remembered of a load-balanced Service, under its name. Only the control plane writes it. */
export const ALLOCATION: Kind<Allocation> = { name: "Allocation", schema: allocation };
