// The layers that proxies share. From the bottom: the agents' name table, a base with the services that they reach, an
// overlay with what a class has otherwise, and the resources for a list of outbounds. A proxy lays its own on top.
import { contentHash } from "../../envoy/resource.ts";
import type { Derivation } from "../../incremental/graph.ts";
import { UDP_FEATURE } from "../plan/client.ts";
import { baseClassOf } from "../plan/proxy-class.ts";
import type { ProxyPlan } from "../plan/types.ts";
import { ALL_SHARDS, reachKey } from "../plan/virtual-outbounds.ts";
import type { Scope } from "../scope.ts";
import { ConfigLayer, type LayerHost } from "./config-layer.ts";
import { baseGroupOf, groupOf, itemKey, nameGroupsOf, overlayGroupOf, type Group } from "./groups.ts";

export class SharedLayers {
  readonly #host: LayerHost;
  readonly #byKey = new Map<string, ConfigLayer>();
  readonly #keys = new Map<ConfigLayer, string>();
  readonly #left = new Set<ConfigLayer>();

  constructor(host: LayerHost) {
    this.#host = host;
  }

  get size(): number {
    return this.#byKey.size;
  }

  /** The topmost of the layers that the plan calls for, if there are any. */
  forPlan(scope: Scope, plan: ProxyPlan): ConfigLayer | undefined {
    const { proxyClass, reach, outbounds, hasNameTable } = plan;
    let top: ConfigLayer | undefined;
    const stack = (name: string, groups: () => Derivation<Group>[], reports = true) => {
      const key = `${top ? this.#keys.get(top) : scope.mesh} ${name}`;
      let layer = this.#byKey.get(key);
      if (!layer) {
        this.#byKey.set(key, (layer = new ConfigLayer(scope, this.#host, reports)));
        this.#keys.set(layer, key);
        layer.layOn(top);
        layer.setGroups(groups());
      }
      top = layer;
    };
    const reached = reach === ALL_SHARDS ? "all" : contentHash(reach.map(reachKey).join());
    if (hasNameTable) {
      const key = `${reached} ${proxyClass.without.includes(UDP_FEATURE)}`;
      stack(`names ${key}`, () => nameGroupsOf(scope, key, reach, proxyClass));
    }
    if (reach.length > 0) {
      const baseClass = baseClassOf(scope, proxyClass);
      stack(`base ${baseClass.key} ${reached}`, () => reach.map((part) => baseGroupOf(scope, baseClass, part)), false);
      stack(`overlay ${proxyClass.key} ${reached}`, () => reach.map((part) => overlayGroupOf(scope, proxyClass, part)));
    }
    if (outbounds.length > 0) {
      const list = contentHash(JSON.stringify(outbounds.map(itemKey)));
      stack(`outbounds ${proxyClass.key} ${list}`, () => outbounds.map((item) => groupOf(scope, proxyClass, item)));
    }
    return top;
  }

  /** Notes that a layer has lost a user. It stays until `closeUnused`, in case another wants it. */
  noteLeft(layer: ConfigLayer | undefined): void {
    if (layer) this.#left.add(layer);
  }

  *closeUnused(): Generator<void> {
    for (const layer of this.#left) {
      this.#left.delete(layer);
      if (layer.users.size > 0) continue;
      this.#byKey.delete(this.#keys.get(layer)!);
      this.#keys.delete(layer);
      layer.close();
      this.noteLeft(layer.below);
      yield;
    }
  }
}
