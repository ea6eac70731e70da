import { resourceName, type EncodedResource } from "../envoy/resource.ts";
import type { ResourceType, ResourceTypes } from "../envoy/types.ts";
import type { Finding } from "../model/diagnostic.ts";
import type { Labels } from "../model/fields.ts";
import type { Definition } from "../policy/define.ts";
import type { HookContext } from "../policy/hooks.ts";
import type { Merged } from "../policy/rules.ts";
import type { Applied } from "./applied.ts";
import type { Cell } from "./memo.ts";
import type { Profile } from "./profile.ts";

/** Calls one plugin's hook with what every hook gets, and catches what it throws. It does nothing if there is no `merged`. */
export type RunHook = (
  applied: Applied,
  hook: (context: HookContext<unknown, unknown>) => unknown,
  merged?: Merged,
) => void;

/** How to make one Envoy resource, for any proxy. */
export interface Recipe<Type extends ResourceType = ResourceType> {
  /** Says all that the recipe closes over. */
  readonly key: string;
  readonly type: Type;
  /** Its name before any hook has run, where that is known without making it. */
  readonly name?: string;
  readonly direction?: "inbound" | "outbound";
  /** For a listener, the tags of its inbound or of its destination. */
  readonly tags?: Labels;
  /** The resource of the user's that it stands for. */
  readonly source?: string | undefined;
  /** A plugin supplied it, so it replaces one of the host's that has its name. */
  readonly added?: boolean;
  /** It is slow to make, and may wait for a later round. */
  readonly costly?: boolean;
  /** Why it is not what was asked for. */
  readonly findings?: readonly Finding[];
  /** The recipe to use in this one's place, for a resource that may depend on more of the profile than its policies. */
  forProfile?(profile: Profile): Recipe<Type>;
  applied(profile: Profile): readonly Applied[];
  /** Whether the plugin has a hook for it. Only those plugins' configuration is in its cache key. */
  hooked(definition: Definition): unknown;
  /** The resource, with the given plugins' hooks run on it. */
  make(applied: readonly Applied[], run: RunHook): ResourceTypes[Type];
  /** The host's own resources that the finished one refers to. */
  needs?(resource: EncodedResource): Recipe[];
}

export const nameOf = (recipe: Recipe): string => recipe.name ?? resourceName(recipe.make([], () => {}));

/** Something that a proxy must have. */
export interface Need {
  readonly recipe: Recipe;
  readonly profile: Profile;
  /** Where its piece and its chain were last found, since many proxies share one need. */
  cell?: Cell;
  chain?: Cell;
}
