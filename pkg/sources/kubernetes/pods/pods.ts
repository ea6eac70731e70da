// Keeps the catalog's Dataplanes in step with the cluster's Pods. Nothing is written to the cluster.
import { EventEmitter } from "node:events";
import { isDeepStrictEqual } from "node:util";
import { compareText } from "../../../model/diagnostic.ts";
import type { Labels } from "../../../model/fields.ts";
import { isKind } from "../../../model/kinds/index.ts";
import { ENDPOINT_SLICE, NODE, SERVICE, SERVICE_NAME_LABEL } from "../../../model/kinds/kubernetes.ts";
import type { GeneratedMeshServiceSpec } from "../../../model/kinds/services.ts";
import { podMesh, wantsSidecar } from "../../../model/pod-annotations.ts";
import { hasLabels, LABELS, resourceKey, type Resource, type ResourceChange } from "../../../model/resource.ts";
import { isObject } from "../../../util/plain.ts";
import { SetMap } from "../../../util/set-map.ts";
import { PODS, type Catalog, type Outcome } from "../../catalog.ts";
import { ROUTE_KINDS } from "../../gateway-api/route.ts";
import type { ApiObject } from "../api.ts";
import type { ObjectChanges } from "../mirror.ts";
import { copiedLabels, type PodOptions, type Service, type Surroundings } from "./dataplane.ts";
import { dataplaneKey, podDefinition } from "./definition.ts";
import { isIgnored, meshServicesOf, podsIn, type Slice } from "./mesh-services.ts";
import type { Metadata, Pod } from "./pod.ts";

/** Pods and Services go by `<name>.<namespace>` here, as in the catalog. */
const nameOf = ({ name, namespace }: { name: string; namespace?: string | undefined }) => `${name}.${namespace}`;

/** The mirror's id of an object. */
const idOf = (kind: string, namespace: string, name: string) => `${kind}/${namespace}/${name}`;

const labelTerms = (namespace: string | undefined, labels: Labels) =>
  Object.entries(labels).map(([key, value]) => `${namespace} ${key}=${value}`);

const serviceOfSlice = ({ labels }: Resource) => `${labels[SERVICE_NAME_LABEL]}.${labels[LABELS.namespace]}`;

const hasSelector = ({ spec }: Service) => Object.keys(spec.selector ?? {}).length > 0;

/** A Pod is found by its labels, and by the ids of its Node and its owners. */
const termsOf = ({ namespace, labels, node, owners }: Pod) => [
  ...labelTerms(namespace, labels),
  idOf(NODE.name, "", node),
  ...owners.map(({ kind, name }) => idOf(kind, namespace, name)),
];

/** A route goes with its namespace's Services. */
const followsNamespace = (kind: unknown) => kind === SERVICE.name || ROUTE_KINDS.has(String(kind));

/** `gone` is emitted when a Pod is deleted, is replaced by another of its name, or leaves its mesh. */
export class Pods extends EventEmitter<{ gone: [proxyId: string, pod: Pod] }> {
  /** How many times a Pod's Dataplane has been derived. */
  derivations = 0;
  /** Set before the first change is taken. */
  options: PodOptions = {};
  readonly #catalog: Catalog;
  readonly #pods = new Map<string, Pod>();
  readonly #podsByTerm = new SetMap<string, string>();
  /** Namespaces, ReplicaSets and Jobs by id, and of each Node the labels that are copied. */
  readonly #metadata = new Map<string, Metadata>();
  readonly #nodes = new Map<string, Labels>();
  /** By namespace and id, as the API server gave them, since a Namespace's label can move them to another mesh. */
  readonly #serviceObjects = new Map<string, Map<string, ApiObject>>();
  readonly #services = new Map<string, Service>();
  /** Each is filed under one term of its selector, or if it has none, under the names of the Pods in its slices. */
  readonly #servicesByTerm = new SetMap<string, Service>();
  readonly #slices = new SetMap<string, Slice>();
  /** By Service, the terms that it is filed under, and the MeshServices that it gave. */
  readonly #filed = new Map<string, string[]>();
  readonly #generated = new Map<string, Resource<GeneratedMeshServiceSpec>[]>();
  readonly #headlessByPod = new SetMap<string, string>();
  /** What the next `derive` has to do. */
  readonly #duePods = new Set<string>();
  readonly #dueServices = new Set<string>();
  #left: Pod[] = [];

  constructor(catalog: Catalog) {
    super();
    this.#catalog = catalog;
  }

  /** The injected Pod that is this proxy. It may have no address yet, and so no Dataplane. */
  get(proxyId: string): Pod | undefined {
    const dot = proxyId.indexOf(".");
    const pod = this.#pods.get(proxyId.slice(dot + 1));
    return pod?.settings.injected && pod.mesh === proxyId.slice(0, dot) ? pod : undefined;
  }

  /** The same, in whichever mesh. */
  named(name: string, namespace: string): Pod | undefined {
    const pod = this.#pods.get(nameOf({ name, namespace }));
    return pod?.settings.injected ? pod : undefined;
  }

  /** Takes in the changes, and returns those that are for the catalog. */
  take(changes: ObjectChanges): ObjectChanges {
    const rest = new Map<string, ApiObject | undefined>();
    for (const [id, object] of changes) {
      const [kind, namespace = "", name = ""] = id.split("/");
      if (kind === "Pod") this.#takePod(nameOf({ name, namespace }), object?.kept as Pod | undefined);
      else if (kind === "Namespace" || kind === "ReplicaSet" || kind === "Job") {
        if (!this.#update(this.#metadata, id, object?.kept as Metadata | undefined) || kind !== "Namespace") continue;
        for (const [serviceId, service] of this.#serviceObjects.get(name) ?? []) {
          if (!changes.has(serviceId)) rest.set(serviceId, service);
          this.#dueServices.add(nameOf(service.metadata));
        }
      } else rest.set(id, object);
      if (kind === NODE.name) this.#update(this.#nodes, id, object && copiedLabels(object, this.options));
      if (followsNamespace(kind)) this.#takeService(id, namespace, object);
    }
    for (const [id, object] of rest) if (object && followsNamespace(object.kind)) rest.set(id, this.#inMesh(object));
    return rest;
  }

  /** Given what those changes did in the catalog, writes the Dataplanes and MeshServices that they affect. */
  derive(changes: readonly ResourceChange[]): Outcome[] {
    const catalog = this.#catalog;
    for (const { before, after } of changes) {
      if (isKind(ENDPOINT_SLICE, before)) this.#slices.delete(serviceOfSlice(before), before);
      if (isKind(ENDPOINT_SLICE, after)) this.#slices.add(serviceOfSlice(after), after);
    }
    for (const [name, service] of this.#changedServices(changes)) this.#file(name, service);
    const outcomes = [catalog.remove(PODS, this.#left.map(dataplaneKey))];
    for (const name of this.#duePods) {
      const pod = this.#pods.get(name);
      if (!pod?.settings.injected) continue;
      this.derivations++;
      outcomes.push(catalog.putRead(podDefinition(pod, this.#surroundings(pod), this.options, catalog.kinds)));
    }
    for (const name of this.#dueServices) outcomes.push(...this.#generate(name));
    for (const pod of this.#left.splice(0)) this.emit("gone", `${pod.mesh}.${nameOf(pod)}`, pod);
    this.#duePods.clear();
    this.#dueServices.clear();
    return outcomes;
  }

  #takePod(name: string, pod: Pod | undefined): void {
    const before = this.#pods.get(name);
    if (isDeepStrictEqual(before, pod)) return;
    const isSame = pod?.settings.injected && pod.uid === before?.uid && pod.mesh === before.mesh;
    if (before?.settings.injected && !isSame) this.#left.push(before);
    for (const term of before ? termsOf(before) : []) this.#podsByTerm.delete(term, name);
    for (const term of pod ? termsOf(pod) : []) this.#podsByTerm.add(term, name);
    if (pod) this.#pods.set(name, pod);
    else this.#pods.delete(name);
    this.#duePods.add(name);
    // A headless Service's MeshServices have some of their Pods' labels.
    if (pod?.labels === before?.labels) return;
    for (const service of this.#headlessByPod.get(name)) this.#dueServices.add(service);
  }

  /** Returns whether it differs. */
  #update<T>(table: Map<string, T>, id: string, value: T | undefined): boolean {
    if (isDeepStrictEqual(table.get(id), value)) return false;
    if (value) table.set(id, value);
    else table.delete(id);
    for (const name of this.#podsByTerm.get(id)) this.#duePods.add(name);
    return true;
  }

  #takeService(id: string, namespace: string, object: ApiObject | undefined): void {
    const objects = this.#serviceObjects.get(namespace) ?? new Map<string, ApiObject>();
    if (object) objects.set(id, { ...object, metadata: { ...object.metadata, managedFields: undefined } });
    else objects.delete(id);
    if (objects.size > 0) this.#serviceObjects.set(namespace, objects);
    else this.#serviceObjects.delete(namespace);
  }

  /** A namespace that asks for sidecars. */
  #meshed(namespace = ""): Metadata | undefined {
    const found = this.#metadata.get(idOf("Namespace", "", namespace));
    return wantsSidecar({}, found) ? found : undefined;
  }

  /** A Service is in its Pods' mesh. One of type LoadBalancer stays in the mesh whose LoadBalancer gave it an address. */
  #inMesh(service: ApiObject): ApiObject {
    const { metadata, spec } = service;
    const mesh = podMesh({}, this.#meshed(metadata.namespace));
    if (mesh === podMesh({}) || (isObject(spec) && spec.type === "LoadBalancer")) return service;
    const labels = { [LABELS.mesh]: mesh, ...(isObject(metadata.labels) && metadata.labels) };
    return { ...service, metadata: { ...metadata, labels } };
  }

  /** By name. A slice counts as a change of its Service only where it decides something here. */
  #changedServices(changes: readonly ResourceChange[]): Map<string, Service | undefined> {
    const changed = new Map<string, Service | undefined>();
    for (const { before, after } of changes) {
      // One that moves to another mesh is both added and deleted.
      if (isKind(SERVICE, after)) changed.set(after.name, after);
      else if (isKind(SERVICE, before) && !changed.has(before.name)) changed.set(before.name, undefined);
    }
    for (const slice of changes.flatMap(({ before, after }) => [before, after])) {
      const service = isKind(ENDPOINT_SLICE, slice) && this.#services.get(serviceOfSlice(slice));
      if (!service || changed.has(service.name)) continue;
      if (!hasSelector(service)) changed.set(service.name, service);
      else if (service.spec.clusterIP === "None") this.#dueServices.add(service.name);
    }
    return changed;
  }

  #file(name: string, service: Service | undefined): void {
    const [before, filed = []] = [this.#services.get(name), this.#filed.get(name)];
    for (const term of filed) this.#servicesByTerm.delete(term, before!);
    const selected = service && !isIgnored(service) ? this.#termsFor(service) : [];
    const terms = service && hasSelector(service) ? this.#servicesByTerm.rarest(selected) : selected;
    for (const term of terms) this.#servicesByTerm.add(term, service!);
    for (const pod of [...this.#selectedBy(before, filed), ...this.#selectedBy(service, terms)]) this.#duePods.add(pod);
    this.#dueServices.add(name);
    for (const table of [this.#services, this.#filed]) table.delete(name);
    if (!service) return;
    this.#services.set(name, service);
    this.#filed.set(name, terms);
  }

  /** The selector without the ignored labels, unless that would leave one that selects every Pod. */
  #selectorOf({ spec: { selector } }: Service): Labels {
    const kept = Object.entries(selector ?? {}).filter(([key]) => !this.options.ignoredSelectorLabels?.includes(key));
    return kept.length > 0 ? Object.fromEntries(kept) : (selector ?? {});
  }

  #termsFor(service: Service): string[] {
    const namespace = service.labels[LABELS.namespace];
    if (hasSelector(service)) return labelTerms(namespace, this.#selectorOf(service));
    return [...this.#slices.get(service.name)].flatMap(podsIn).map(([name]) => nameOf({ name, namespace }));
  }

  #selectedBy(service: Service | undefined, filed: readonly string[]): readonly string[] {
    if (!service || !hasSelector(service) || filed.length === 0) return filed;
    const [[term = ""], selector] = [this.#podsByTerm.rarest(this.#termsFor(service)), this.#selectorOf(service)];
    return [...this.#podsByTerm.get(term)].filter((name) => hasLabels(this.#pods.get(name)!.labels, selector));
  }

  #servicesOf(pod: Pod): Service[] {
    return [...labelTerms(pod.namespace, pod.labels), nameOf(pod)]
      .flatMap((term) => [...this.#servicesByTerm.get(term)])
      .filter((service) => hasLabels(pod.labels, this.#selectorOf(service)))
      .toSorted((a, b) => compareText(a.labels[LABELS.displayName]!, b.labels[LABELS.displayName]!));
  }

  /** Without a selector, it is the slice that says which of the Pod's ports each of the Service's leads to. */
  #asListed(service: Service, pod: Pod): Service {
    if (hasSelector(service)) return service;
    const listed = [...this.#slices.get(service.name)]
      .filter((slice) => podsIn(slice).some(([name]) => name === pod.name))
      .flatMap(({ spec }) => spec.ports);
    const ports = service.spec.ports.flatMap((port) => {
      const target = listed.find(({ name, protocol }) => name === port.name && protocol === port.protocol);
      return target ? { ...port, targetPort: target.port } : [];
    });
    return { ...service, spec: { ...service.spec, ports } };
  }

  #surroundings(pod: Pod): Surroundings {
    const [owner] = pod.owners;
    return {
      services: this.#servicesOf(pod).map((service) => this.#asListed(service, pod)),
      node: this.#nodes.get(idOf(NODE.name, "", pod.node)) ?? {},
      ownersOfOwner: owner && this.#metadata.get(idOf(owner.kind, pod.namespace, owner.name))?.ownerReferences,
    };
  }

  #generate(name: string): Outcome[] {
    const [service, before = []] = [this.#services.get(name), this.#generated.get(name)];
    const namespace = service?.labels[LABELS.namespace];
    const isMeshed = service && (LABELS.mesh in service.labels || this.#meshed(namespace));
    const labelsOfPod = (pod: string) => this.#pods.get(nameOf({ name: pod, namespace }))?.labels;
    const slices = [...this.#slices.get(name)].toSorted((a, b) => compareText(a.name, b.name));
    const resources = isMeshed ? meshServicesOf(service, slices, labelsOfPod, this.options) : [];
    const podsOf = (list: typeof resources) => list.flatMap(({ spec }) => spec.selector.dataplaneRef?.name ?? []);
    for (const pod of podsOf(before)) this.#headlessByPod.delete(pod, name);
    for (const pod of podsOf(resources)) this.#headlessByPod.add(pod, name);
    if (resources.length > 0) this.#generated.set(name, resources);
    else this.#generated.delete(name);
    const keys = new Set(resources.map(resourceKey));
    const gone = before.map(resourceKey).filter((key) => !keys.has(key));
    return [this.#catalog.remove(PODS, gone), this.#catalog.putOwn(PODS, resources)];
  }
}
