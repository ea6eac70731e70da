// The fields of a Pod that injection reads. The others pass through as they are.
import { z } from "zod";
import { objectMeta } from "./review.ts";

const action = z.looseObject({ port: z.union([z.number(), z.string()]), host: z.string().optional() });
const probe = z.looseObject({
  httpGet: action.optional(),
  tcpSocket: action.optional(),
  grpc: action.optional(),
  timeoutSeconds: z.number().optional(),
});
const securityContext = z.looseObject({ runAsUser: z.number().optional() });

const container = z.looseObject({
  name: z.string(),
  restartPolicy: z.string().optional(),
  args: z.array(z.string()).optional(),
  ports: z.array(z.looseObject({ name: z.string().optional(), containerPort: z.number() })).optional(),
  resources: z.looseObject({}).optional(),
  securityContext: securityContext.optional(),
  lifecycle: z.record(z.string(), z.unknown()).optional(),
  startupProbe: probe.optional(),
  readinessProbe: probe.optional(),
  livenessProbe: probe.optional(),
});

const token = z.looseObject({ audience: z.string().optional(), path: z.string() });
const volume = z.looseObject({
  name: z.string(),
  projected: z
    .looseObject({ sources: z.array(z.looseObject({ serviceAccountToken: token.optional() })).nullish() })
    .optional(),
});

export const podSchema = z.looseObject({
  metadata: objectMeta,
  spec: z.looseObject({
    containers: z.array(container).max(1000),
    initContainers: z.array(container).max(1000).optional(),
    volumes: z.array(volume).optional(),
    hostNetwork: z.boolean().optional(),
    restartPolicy: z.string().optional(),
    terminationGracePeriodSeconds: z.number().optional(),
    securityContext: securityContext.optional(),
  }),
});

export type Pod = z.output<typeof podSchema>;
export type Container = z.output<typeof container>;
export type Volume = z.output<typeof volume>;
