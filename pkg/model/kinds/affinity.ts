// Zonal affinity as users write it: `trafficDistribution`, and two annotations of ours.
import { z } from "zod";
import { quoted, type Finding, type Path } from "../diagnostic.ts";
import { unsupported } from "../fields.ts";
import type { Resource } from "../resource.ts";

const SPILLOVER = "meshloom.io/zonal-spillover";
const SPILLOVER_RATIO = "meshloom.io/zonal-spillover-ratio";

// As in KEP-3015, a node's preference falls back to its zone's.
const PREFERENCES = new Set(["PreferClose", "PreferSameZone", "PreferSameNode"]);

export const trafficDistribution = unsupported(z.string(), `only ${[...PREFERENCES].join(", ")} are known`, {
  when: (value) => value !== "" && !PREFERENCES.has(value),
});

export type Distributed = Resource<{ readonly trafficDistribution?: string | undefined }>;

/** Kuma's Universal form has no annotations, so labels will do too. */
const setting = ({ annotations, labels }: Resource, key: string) => annotations[key] ?? labels[key];

function parsedRatio(text = "0"): number | undefined {
  const ratio = /^(\d+\.?\d*|\.\d+)$/.test(text.trim()) ? Number(text) : Number.NaN;
  return ratio <= 1 ? ratio : undefined;
}

/** What the service asks for, if anything. A setting that is in error counts as not given. */
export function requestedAffinity(service: Distributed): { stay: boolean; ratio: number } | undefined {
  if (!PREFERENCES.has(service.spec.trafficDistribution ?? "")) return undefined;
  return {
    stay: setting(service, SPILLOVER) === "StayWithinZone",
    ratio: parsedRatio(setting(service, SPILLOVER_RATIO)) ?? 0,
  };
}

export function affinityFindings(service: Distributed, metadataPath: Path): Finding[] {
  const [spillover, ratio] = [setting(service, SPILLOVER), setting(service, SPILLOVER_RATIO)];
  const findings: Finding[] = [];
  const report = (key: string, severity: Finding["severity"], message: string) => {
    const path = [...metadataPath, key in service.annotations ? "annotations" : "labels", key];
    findings.push({ severity, code: severity === "error" ? "invalid" : "no-effect", path, inDocument: true, message });
  };
  if (spillover !== undefined && spillover !== "SpillCrossZone" && spillover !== "StayWithinZone") {
    report(SPILLOVER, "error", `${quoted(spillover)} is not known; write SpillCrossZone or StayWithinZone`);
  }
  if (parsedRatio(ratio) === undefined)
    report(SPILLOVER_RATIO, "error", `${quoted(ratio)} is not a ratio; write a number from 0 to 1, such as "0.8"`);
  if (findings.length > 0 || (spillover ?? ratio) === undefined) return findings;
  if (!requestedAffinity(service))
    report(
      spillover === undefined ? SPILLOVER_RATIO : SPILLOVER,
      "warning",
      "has no effect by itself; set spec.trafficDistribution to PreferSameZone",
    );
  else if (spillover === "StayWithinZone" && ratio !== undefined)
    report(SPILLOVER_RATIO, "warning", "has no effect with StayWithinZone; remove it");
  return findings;
}
