import type { ResolvedDestination } from "../../context/types.ts";
import { resourceName, type EncodedResource } from "../../envoy/resource.ts";
import type { Listener, ResourceType, ResourceTypes } from "../../envoy/types.ts";
import type { Finding } from "../../model/diagnostic.ts";
import type { Labels } from "../../model/fields.ts";
import type { Protocol } from "../../model/protocol.ts";
import type { Definition } from "../../policy/define.ts";
import type { HookContext } from "../../policy/hooks.ts";
import type { Merged } from "../../policy/match/rules.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import type { ProxyClass } from "../plan/proxy-class.ts";

/** Calls one plugin's hook with what every hook gets, and catches what it throws. It does nothing if there is no `merged`. */
export type RunHook = (
  policy: EffectivePolicy,
  hook: (context: HookContext<unknown, unknown>, addListener: (listener: Listener) => void) => unknown,
  merged?: Merged,
) => void;

/** How to make one Envoy resource, for any proxy. */
export interface ResourceBuilder<Type extends ResourceType = ResourceType> {
  /** Builders with equal keys make equal resources from equal policies. */
  readonly key: string;
  readonly type: Type;
  /** Its name before any hook has run, where that is known without making it. */
  readonly name?: string;
  readonly direction?: "inbound" | "outbound";
  /** For an outbound resource, where it leads, which decides the policies that apply. */
  readonly destination?: ResolvedDestination;
  /** For a listener, the tags of its inbound or of its destination. */
  readonly tags?: Labels | undefined;
  /** The resource of the user's that it stands for. */
  readonly source?: string | undefined;
  /** The kind of the plugin that supplied it whole. It then replaces any of the host's that has its name. */
  readonly addedBy?: string;
  /** The Secrets whose placeholders `make` may leave in the resource, beside those that its hooks ask for. */
  readonly secrets?: readonly string[];
  /** It has mutual TLS, and so names the proxy's certificate and the CAs that it trusts. */
  readonly usesIdentity?: boolean;
  /** No plugin may edit or remove it. */
  readonly isSealed?: true;
  /** For a listener, that its client cannot fetch extension configs. */
  readonly keepsFilters?: true;
  /** For routes, the HTTP filters that their listener has under other names. */
  readonly renamedFilters?: readonly string[];
  /** For an extension config that guards traffic, what takes its place on a proxy that rejects it. */
  readonly ifRejected?: ResourceTypes[Type] | undefined;
  /** What is served if a guard's hook fails, where leaving the resource out would close more than the guard is for. */
  readonly ifGuardFails?: (() => ResourceTypes[Type]) | undefined;
  /** Why it is not what was asked for. */
  readonly findings?: readonly Finding[];
  /** The builder to use in this one's place, for a resource that depends on the class's zone or certificate. */
  forClass?(proxyClass: ProxyClass, policies: readonly EffectivePolicy[]): ResourceBuilder<Type>;
  /** Whether the plugin has a hook for it. Only those plugins' configuration is in its cache key. */
  hooked?(definition: Definition): unknown;
  /** For a listener that does not speak HTTP: what it speaks, and the resources that it would be made of if it did. */
  asHttp?(): { protocol: Protocol; listener: ResourceBuilder; routes: ResourceBuilder } | undefined;
  /** The resource, with the given plugins' hooks run on it. */
  make(policies: readonly EffectivePolicy[], run: RunHook): ResourceTypes[Type];
  /** The host's own resources that the finished one refers to. */
  needs?(resource: EncodedResource): readonly ResourceBuilder[];
}

export const nameOf = (builder: ResourceBuilder): string => builder.name ?? resourceName(builder.make([], () => {}));
