import type { Derivation, Watcher } from "../../incremental/graph.ts";
import { hasErrors, type Finding } from "../../model/diagnostic.ts";
import { NONE } from "../../util/lists.ts";
import type { Steps } from "../../util/steps.ts";
import type { Scope } from "../scope.ts";
import type { ConfigNode, Dangling } from "./config-node.ts";
import { groupOfBuilder, NO_GROUP, type Group } from "./groups.ts";
import { LayerTable } from "./layer-table.ts";

/** A proxy, or a layer that lies on this one. */
export interface LayerUser {
  /** Asks for a refresh in the current round. */
  touch(): void;
}

export interface LayerHost {
  countFindings(findings: readonly Finding[], by: 1 | -1): void;
  /** Runs a slow job, unless the round has had its share of those. Returns whether it did. */
  afford(job: () => void): boolean;
  /** Reports a fault of our own. Plugins' faults are caught nearer to them. */
  fail(error: unknown): void;
}

const isPlain = ({ withdrawn, findings, dangling }: Group) =>
  withdrawn.length + findings.length + dangling.length === 0;

/** One group's place in one layer. */
export class Member implements Watcher {
  position = 0;
  readonly layer: ConfigLayer;
  readonly derivation: Derivation<Group>;
  /** It is slow to derive, and may wait for a later round. */
  readonly costly: boolean;
  /** What the layer has of it: the group as last read, with any last good versions in their places. */
  group = NO_GROUP;
  /** The groups of what those last good versions refer to. */
  dependents: readonly Member[] = NONE;
  /** It has left the layer, or is about to. */
  gone = false;

  constructor(layer: ConfigLayer, derivation: Derivation<Group>, costly: boolean) {
    this.layer = layer;
    this.derivation = derivation;
    this.costly = costly;
  }

  changed(): void {
    this.layer.markStale(this);
  }
}

/**
 * Keeps one layer of resources in step with its groups and with the layer below. Its users all get the same result,
 * so a change is applied once, however many proxies have the layer.
 */
export class ConfigLayer implements LayerUser {
  readonly table = new LayerTable();
  readonly users = new Set<LayerUser>();
  below: ConfigLayer | undefined;
  /** Its `table` may be out of date. */
  dirty = true;
  readonly #scope: Scope;
  readonly #host: LayerHost;
  /** A base has its findings reported by the overlays, for the classes that proxies really have. */
  readonly #reports: boolean;
  #members: readonly Member[] = NONE;
  #stale: Member[] | undefined;
  #leaving: Member[] | undefined;
  /** The members that have something to report. */
  #notable: Set<Member> | undefined;
  #dangling: Dangling[] | undefined;

  constructor(scope: Scope, host: LayerHost, reports = true) {
    this.#scope = scope;
    this.#host = host;
    this.#reports = reports;
  }

  /** The members whose groups the last refresh had no time for. */
  get putOff(): readonly Member[] {
    return this.#stale ?? NONE;
  }

  /** The groups that have findings or dangling names. */
  get notable(): readonly Group[] {
    return this.#notable ? Array.from(this.#notable, ({ group }) => group) : NONE;
  }

  /** The names in its resources that a plugin put there, and that another layer may or may not have. */
  get dangling(): readonly Dangling[] {
    return this.#notable ? (this.#dangling ??= this.notable.flatMap((group) => group.dangling)) : NONE;
  }

  *groups(members = this.#members): Generator<Group> {
    for (const { group, dependents } of members) {
      yield group;
      yield* this.groups(dependents);
    }
  }

  layOn(below: ConfigLayer | undefined): void {
    this.below?.users.delete(this);
    below?.users.add(this);
    this.below = below;
    this.touch();
  }

  setGroups(derivations: readonly Derivation<Group>[], costly?: Derivation<Group>): void {
    const before = new Map(this.#members.map((member) => [member.derivation, member]));
    this.#members = Array.from(new Set(derivations), (derivation) => {
      const member = before.get(derivation) ?? this.#join(derivation, derivation === costly);
      before.delete(derivation);
      return member;
    });
    this.#retire(before.values());
    this.touch();
  }

  touch(): void {
    if (this.dirty) return;
    this.dirty = true;
    for (const user of this.users) user.touch();
  }

  markStale(member: Member): void {
    if (this.#stale) this.#stale.push(member);
    else this.#stale = [member];
    this.touch();
  }

  /** `previous` are the layers that a proxy has just left, which may have the last good version of a resource. */
  *refresh(previous: readonly ConfigLayer[]): Steps<void> {
    if (this.below?.dirty) yield* this.below.refresh(previous);
    const { graph } = this.#scope.environment;
    let putOff: Member[] | undefined;
    let lastGood: Map<string, ConfigNode> | undefined;
    for (const member of this.#stale ?? NONE) {
      const { derivation, costly, gone } = member;
      if (gone) continue;
      if (!derivation.current) {
        if (!costly) yield graph.refresh(derivation);
        else if (!this.#host.afford(() => graph.refresh(derivation))) {
          (putOff ??= []).push(member);
          continue;
        }
      }
      // The layer keeps what it had of a group that threw, until something that the group read changes.
      if (derivation.outcome === "threw") {
        this.#host.fail(derivation.value);
        continue;
      }
      const group = graph.read(derivation);
      if (group === member.group) continue;
      if (member.dependents.length > 0) this.#retire(member.dependents);
      member.dependents = NONE;
      if (!group.degraded) this.#apply(member, group);
      else this.#apply(member, this.#withLastGood(member, group, (lastGood ??= this.#goodNodes(previous))));
    }
    this.#stale = putOff;
    this.#dropLeaving();
    this.table.publish(this.below?.table);
    this.dirty = false;
  }

  close(): void {
    this.#retire(this.#members);
    [this.#members, this.#stale] = [NONE, undefined];
    this.#dropLeaving();
    this.below?.users.delete(this);
  }

  #join(derivation: Derivation<Group>, costly: boolean): Member {
    const member = new Member(this, derivation, costly);
    this.#scope.environment.graph.watch(derivation, member);
    this.markStale(member);
    return member;
  }

  /** Their resources stay until the end of the refresh, so that a name that moves between groups is never removed. */
  #retire(members: Iterable<Member>): void {
    for (const member of members) {
      member.gone = true;
      (this.#leaving ??= []).push(member);
      this.#retire(member.dependents);
    }
  }

  #dropLeaving(): void {
    for (const member of this.#leaving ?? NONE) {
      this.#apply(member, NO_GROUP);
      this.#scope.environment.graph.unwatch(member.derivation, member);
    }
    this.#leaving = undefined;
  }

  #apply(member: Member, after: Group): void {
    const { table } = this;
    const before = member.group;
    member.group = after;
    for (let index = 0; index < Math.max(before.nodes.length, after.nodes.length); index++) {
      if (before.nodes[index] === after.nodes[index]) continue;
      const old = before.nodes[index]?.built.resource;
      const next = after.nodes[index]?.built.resource;
      if (old === next) continue;
      if (old && next && old.name === next.name && old.type === next.type) table.replace(old, next);
      else {
        if (next) table.add(next);
        if (old) table.remove(old);
      }
    }
    if (isPlain(before) && isPlain(after)) return;
    for (const named of before.withdrawn) table.withdraw(named, -1);
    for (const named of after.withdrawn) table.withdraw(named, 1);
    if (!this.#reports) return;
    if (after.dangling !== before.dangling) this.#dangling = undefined;
    this.#host.countFindings(after.findings, 1);
    this.#host.countFindings(before.findings, -1);
    if (after.findings.length + after.dangling.length > 0) (this.#notable ??= new Set()).add(member);
    else this.#notable?.delete(member);
  }

  /** By key. Only a version of the very same builder will do, since another's might lack TLS. */
  #goodNodes(previous: readonly ConfigLayer[]): Map<string, ConfigNode> {
    // An overlay that is already being served may have had a resource from its base until now.
    const inherited = this.below && !this.below.#reports && this.#members.some(({ group }) => group !== NO_GROUP);
    const layers = [...(inherited ? [this.below!] : []), ...previous.toReversed(), this];
    const nodes = [...layers.flatMap((layer) => [...layer.groups()]), ...this.groups(this.#leaving ?? NONE)].flatMap(
      (group) => group.nodes,
    );
    const isGood = ({ builder, built }: ConfigNode) => !hasErrors(built.problems) && (built.resource ?? !builder);
    return new Map(nodes.filter(isGood).map((node) => [node.key, node]));
  }

  #withLastGood(member: Member, group: Group, lastGood: ReadonlyMap<string, ConfigNode>): Group {
    const nodes = group.nodes.map((node) => {
      const built = node.built.degraded ? lastGood.get(node.key)?.built : undefined;
      if (!built) return node;
      const needed = built.needs.map((need) => this.#join(groupOfBuilder(this.#scope, group.proxyClass, need), false));
      member.dependents = [...member.dependents, ...needed];
      return { ...node, built };
    });
    return { ...group, nodes };
  }
}
