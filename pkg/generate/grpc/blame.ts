// Finds the settings behind what gRPC loses, knowing nothing of any policy: it builds again without each, and compares.
import { resourcesOf, type Reader } from "../../context/state.ts";
import { fieldName, type Finding } from "../../model/diagnostic.ts";
import { resourceKey } from "../../model/resource.ts";
import { mergeLayers, type Merged, type PolicyEntry } from "../../policy/match/rules.ts";
import { confPath, partsOf, startsWith, withoutSettings, type Setting } from "../../policy/match/settings.ts";
import type { EffectivePolicy } from "../plan/effective-policies.ts";
import type { Loss } from "./fields.ts";

/** The plugins that run on one resource. */
export interface Steps {
  readonly hooks: readonly EffectivePolicy[];
  readonly finishers: readonly EffectivePolicy[];
}

export interface Trial {
  readonly losses: readonly Loss[];
  /** Equal when gRPC would be sent the same. */
  readonly output: string;
  /** A plugin could not work with what it was given. */
  readonly failed?: boolean;
}

type Suspect = Setting<PolicyEntry> & { readonly effective: EffectivePolicy };

// Each trial builds the resource again, so a large one gets fewer, and its warnings may name a wider field.
const TRIAL_CHARACTERS = 400_000;
const [FEWEST_TRIALS, MOST_TRIALS] = [10, 200];

export const lossKey = ({ field, value }: Loss): string => `${field} ${JSON.stringify(value)}`;

/** These turn something off, and gRPC has it off anyway. */
const isOff = ({ value }: Loss) => value === 0 || value === false || value === "0s";

const entriesOf = ({ merged, byRoute }: EffectivePolicy): PolicyEntry[] => [
  ...new Set([merged, ...(byRoute?.values() ?? [])].flatMap((each) => each?.entries ?? [])),
];

/** The steps with their configuration merged again, without some settings. */
function stepsWithout(steps: Steps, settings: readonly Setting[]): Steps {
  const onSide = (side: "outbound" | "proxy") => (effective: EffectivePolicy) => {
    const again = (merged: Merged | undefined) => {
      if (!merged?.layers.some((layer) => settings.some((each) => each.layer === layer))) return merged;
      const layers = withoutSettings(merged.layers, settings);
      return layers.length > 0 ? mergeLayers(effective.plugin, side, layers) : undefined;
    };
    const byRoute = [...(effective.byRoute ?? [])].flatMap(([route, merged]) => {
      const result = again(merged);
      return result ? [[route, result] as const] : [];
    });
    return { ...effective, merged: again(effective.merged), byRoute: new Map(byRoute) };
  };
  return { hooks: steps.hooks.map(onSide("outbound")), finishers: steps.finishers.map(onSide("proxy")) };
}

const countOf = ({ losses }: Trial, matches: (loss: Loss) => boolean) => losses.filter(matches).length;

const isWithin = (inner: Setting, outer: Setting) =>
  inner !== outer && inner.layer === outer.layer && startsWith(inner.path, outer.path);

function finding({ effective, layer, path }: Suspect, loss: Loss, wholly: boolean, steps: Steps): Finding {
  const start = confPath(effective.plugin, steps.finishers.includes(effective) ? "proxy" : "outbound", layer);
  const setting = path.length > 0 ? fieldName(path) : "this entry";
  const problem =
    loss.outcome === undefined
      ? `${wholly ? setting : `the ${loss.field} that comes of ${setting}`} is left out for proxyless gRPC clients, which cannot do it`
      : `${setting} is not followed by proxyless gRPC clients: ${loss.outcome}`;
  return {
    severity: "warning",
    code: "unsupported",
    resource: resourceKey(layer.policy),
    path: [...start, ...path],
    message: `${problem}; aim the policy at other proxies, or give these an Envoy`,
  };
}

/** A warning for each setting of a user's that gRPC loses. */
export function lostSettings(steps: Steps, actual: Trial, tryWith: (steps: Steps) => Trial): Finding[] {
  const whole = [...steps.hooks, ...steps.finishers].flatMap((effective) =>
    entriesOf(effective).map((layer): Suspect => ({ effective, layer, path: [], value: layer.conf })),
  );
  if (whole.length === 0 || actual.losses.length === 0) return [];
  const byDefault = new Set(tryWith(stepsWithout(steps, whole)).losses.map(lossKey));
  const lost = new Map(actual.losses.filter((loss) => !isOff(loss)).map((loss) => [lossKey(loss), loss]));
  for (const key of byDefault) lost.delete(key);
  if (lost.size === 0) return [];

  const keysOf = ({ losses }: Trial) => losses.map(lossKey).filter((key) => lost.has(key));
  const actualKeys = keysOf(actual);
  const suspects: { setting: Suspect; trial: Trial; cured: Set<string> }[] = [];
  const size = actual.output.length + actualKeys.join().length;
  let trials = Math.min(Math.max(TRIAL_CHARACTERS / size, FEWEST_TRIALS), MOST_TRIALS);
  const queue = [...whole];
  for (const setting of queue) {
    if (trials-- <= 0) break;
    const trial = tryWith(stepsWithout(steps, [setting]));
    const left = trial.failed ? actualKeys : keysOf(trial);
    const times = (keys: string[], key: string) => keys.filter((each) => each === key).length;
    const cured = new Set([...lost.keys()].filter((key) => times(left, key) < times(actualKeys, key)));
    if (cured.size > 0) suspects.push({ setting, trial, cured });
    // A part that cannot be done without may still have parts that can.
    if (trial.failed || cured.size > 0) queue.push(...partsOf(setting));
  }

  const blamed = [...lost].flatMap(([key, loss]) => {
    const sameField = ({ field }: Loss) => field === loss.field;
    const guilty = suspects.filter(({ cured }) => cured.has(key));
    // The surest sign is that gRPC is sent the same without the setting, and the next that the field goes with it.
    const idle = guilty.filter(({ trial }) => trial.output === actual.output);
    const removing = idle.filter(({ trial }) => countOf(trial, sameField) < countOf(actual, sameField));
    const best = removing.length > 0 ? removing : idle;
    const narrowest = best.filter((outer) => !best.some((inner) => isWithin(inner.setting, outer.setting)));
    // Parts that each end the loss cause it only together, so what holds them all is named.
    const together = narrowest.length > 1 && narrowest.every(({ trial }) => countOf(trial, sameField) === 0);
    const holder = best.findLast(
      (outer) => together && narrowest.every((inner) => isWithin(inner.setting, outer.setting)),
    );
    if (best.length > 0) return (holder ? [holder] : narrowest).map(({ setting }) => ({ setting, loss, wholly: true }));
    const deepest = guilty.at(-1)?.setting;
    // No one entry is to blame when several say the same.
    const shared = () =>
      [...steps.hooks, ...steps.finishers]
        .map((effective) => whole.filter((setting) => setting.effective === effective))
        .filter((settings) => !keysOf(tryWith(stepsWithout(steps, settings))).includes(key))
        .flat();
    return (deepest ? [deepest] : shared()).map((setting) => ({ setting, loss, wholly: false }));
  });
  return blamed
    .filter(({ setting }) => !blamed.some((outer) => outer.wholly && isWithin(setting, outer.setting)))
    .map(({ setting, loss, wholly }) => finding(setting, loss, wholly, steps));
}

/** What a plugin has every caller do for the sake of its `from` entries, such as say who it is, is no default either. */
export function lostCallerDuties(reader: Reader, steps: Steps, tryWith: (steps: Steps) => Trial): Finding[] {
  return steps.hooks.flatMap((effective) => {
    const { kind, defaults } = effective.plugin;
    if (defaults.outbound !== undefined || entriesOf(effective).length > 0) return [];
    const bare = new Set(tryWith({ hooks: [], finishers: [] }).losses.map(lossKey));
    if (tryWith({ hooks: [effective], finishers: [] }).losses.every((loss) => bare.has(lossKey(loss)))) return [];
    const message =
      "does not apply to proxyless gRPC clients, which cannot say who they are; select every caller, or give these an Envoy";
    return resourcesOf(reader, kind).flatMap((policy) =>
      (policy.spec.from ?? []).flatMap(({ targetRef }, index): Finding[] =>
        targetRef.kind === "Mesh"
          ? []
          : [
              {
                severity: "warning",
                code: "unsupported",
                resource: resourceKey(policy),
                path: ["from", index],
                message,
              },
            ],
      ),
    );
  });
}
