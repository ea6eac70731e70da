// What we keep of a Pod. The rest of the object, which is most of it, is dropped as it arrives.
import { z } from "zod";
import type { Finding } from "../../../model/diagnostic.ts";
import { labels, type Labels } from "../../../model/fields.ts";
import { isKumaKey, podMesh, podSettings, type PodSettings } from "../../../model/pod-annotations.ts";
import { WeakCache } from "../../../util/weak-cache.ts";

const owner = z.object({ kind: z.string(), name: z.string() });
const list = <Item extends z.ZodType>(item: Item) => z.array(item).catch([]).default([]);

const metadata = z.object({
  name: z.string(),
  namespace: z.string().optional(),
  labels: labels.catch({}).default({}),
  annotations: labels.catch({}).default({}),
  ownerReferences: list(owner),
});

const container = z.object({
  name: z.string().default(""),
  restartPolicy: z.string().optional(),
  ports: list(
    z.object({ name: z.string().optional(), containerPort: z.number(), protocol: z.string().default("TCP") }),
  ),
});
const containerStatuses = list(z.object({ name: z.string().default(""), ready: z.boolean().default(false) }));

const podObject = z.object({
  metadata: metadata.extend({ uid: z.string().default(""), deletionTimestamp: z.unknown().optional() }),
  spec: z
    .object({
      serviceAccountName: z.string().optional(),
      nodeName: z.string().default(""),
      hostNetwork: z.boolean().optional(),
      restartPolicy: z.string().default("Always"),
      containers: list(container),
      initContainers: list(container),
    })
    .prefault({}),
  status: z
    .object({
      phase: z.string().optional(),
      podIP: z.string().optional(),
      conditions: list(z.object({ type: z.string(), status: z.string() })),
      containerStatuses,
      initContainerStatuses: containerStatuses,
    })
    .prefault({}),
});

export type Owner = z.output<typeof owner>;
export type Metadata = z.output<typeof metadata>;
type Container = z.output<typeof container>;

/** What a workload's Pods have in common. */
interface Template {
  readonly namespace: string;
  readonly mesh: string;
  readonly serviceAccount: string | undefined;
  readonly owners: readonly Owner[];
  /** Those that run for as long as the Pod does, the sidecar among them. */
  readonly containers: readonly Container[];
  /** It is a Job's, or like one. */
  readonly runsToCompletion: boolean;
  readonly settings: PodSettings;
  /** The annotations that cannot be read. The injector has warned of those that are ignored. */
  readonly findings: readonly Finding[];
}

export interface Pod extends Template {
  readonly name: string;
  readonly uid: string;
  readonly labels: Labels;
  readonly node: string;
  /** Nothing, until it has an address of its own, and once it has ended. */
  readonly address: string | undefined;
  readonly isTerminating: boolean;
  /** The names of its containers that are not ready. */
  readonly unready: readonly string[];
  /** It is not ready though its containers say that they are: it has a readiness gate, or its node is lost. */
  readonly isHeldBack: boolean;
}

const kumaOnly = (all: Labels): Labels => Object.fromEntries(Object.entries(all).filter(([key]) => isKumaKey(key)));

const parts = new WeakCache<object>();
const readings = new WeakCache<Pick<Template, "settings" | "findings">>();

/** Equal parts of many Pods become one object. */
export const shared = <T extends object>(part: T): T => parts.get(JSON.stringify(part), () => part) as T;

function readingOf(annotations: Labels) {
  return readings.get(JSON.stringify(annotations), () => {
    const { settings, findings } = podSettings(annotations);
    return { settings, findings: findings.filter(({ severity }) => severity === "error") };
  });
}

export function podOf(object: unknown): Pod {
  const { metadata: meta, spec, status } = podObject.parse(object);
  const { settings, findings } = readingOf(kumaOnly(meta.annotations));
  const containers = [...spec.containers, ...spec.initContainers.filter((each) => each.restartPolicy === "Always")];
  const statuses = [...status.containerStatuses, ...status.initContainerStatuses];
  const unready = containers
    .map(({ name }) => name)
    .filter((name) => statuses.find((each) => each.name === name)?.ready === false);
  const isReady = status.conditions.find(({ type }) => type === "Ready")?.status !== "False";
  const hasEnded = status.phase === "Succeeded" || status.phase === "Failed";
  return {
    name: meta.name,
    namespace: meta.namespace ?? "default",
    uid: meta.uid,
    mesh: podMesh(meta),
    labels: shared(meta.labels),
    serviceAccount: spec.serviceAccountName,
    owners: shared(meta.ownerReferences),
    containers: shared(containers),
    runsToCompletion: spec.restartPolicy !== "Always",
    settings,
    findings,
    node: spec.nodeName,
    address: hasEnded || spec.hostNetwork ? undefined : status.podIP || undefined,
    isTerminating: Boolean(meta.deletionTimestamp),
    unready: shared(unready),
    isHeldBack: !isReady && unready.length === 0,
  };
}

/** What we keep of a Namespace, a ReplicaSet or a Job. */
export function metadataOf(object: { readonly metadata: unknown }): Metadata {
  const all = metadata.parse(object.metadata);
  return { ...all, labels: shared(kumaOnly(all.labels)), annotations: shared(kumaOnly(all.annotations)) };
}
