// The layers that proxies share. From the bottom: the agents' name table, a base with every service of the mesh, an
// overlay with what a class has otherwise, and the resources for a list of outbounds. A proxy lays its own on top.
import { contentHash } from "../../envoy/resource.ts";
import type { Derivation } from "../../incremental/graph.ts";
import { baseClassOf } from "../plan/proxy-class.ts";
import type { OutboundPlan, ProxyPlan } from "../plan/types.ts";
import { ALL_SHARDS, virtualOutbounds } from "../plan/virtual-outbounds.ts";
import type { Scope } from "../scope.ts";
import { ConfigLayer, type LayerHost } from "./config-layer.ts";
import { baseGroupOf, groupOf, itemKey, nameGroupOf, overlayGroupOf, type Group } from "./groups.ts";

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
  forPlan(scope: Scope, { proxyClass, everyService, outbounds, hasNameTable }: ProxyPlan): ConfigLayer | undefined {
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
    if (hasNameTable && everyService)
      stack("names", () =>
        ALL_SHARDS.map((shard) => nameGroupOf(scope, "all", shard, () => virtualOutbounds(scope, shard).outbounds)),
      );
    else if (hasNameTable) {
      const reached = outbounds.filter((each): each is OutboundPlan => each.role === "outbound" && each.virtual);
      const list = contentHash(JSON.stringify(reached.map(itemKey)));
      stack(`names ${list}`, () => [nameGroupOf(scope, list, 0, () => reached)]);
    }
    if (everyService) {
      const baseClass = baseClassOf(scope, proxyClass);
      stack(`base ${baseClass.key}`, () => ALL_SHARDS.map((shard) => baseGroupOf(scope, baseClass, shard)), false);
      stack(`overlay ${proxyClass.key}`, () => ALL_SHARDS.map((shard) => overlayGroupOf(scope, proxyClass, shard)));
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
