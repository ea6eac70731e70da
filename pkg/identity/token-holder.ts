import { hash } from "node:crypto";
import { z } from "zod";
import { compareText, quoted } from "../model/diagnostic.ts";
import type { WorkloadGrant } from "../xds/access/gate.ts";

/** Whom a token is for: one proxy, as `<mesh>.<name>`; the instances of a workload, or the one with a `name`; or an operator. */
export type TokenHolder =
  | { proxy: string; operator?: undefined; mesh?: undefined }
  | ({ mesh: string; name?: string | undefined; proxy?: undefined; operator?: undefined } & WorkloadGrant)
  | { operator: string; proxy?: undefined; mesh?: undefined };

export const ANY_VALUE = "*";

/** A token travels in a header, and those are limited. */
const CLAIM_BYTES_AT_MOST = 4096;

const values = z.record(z.string(), z.array(z.string()));
export const workloadClaim = z.object({ mesh: z.string(), labels: values, tags: values });
export type WorkloadClaim = z.output<typeof workloadClaim>;

function checkedName(name: string): string {
  if (typeof name === "string" && /^[^\p{C}\s]{1,512}$/u.test(name)) return name;
  throw new TypeError("the name in a token must be 1 to 512 characters, with no spaces");
}

/** In order, so that one workload has one subject however it is written. */
function sortedValues(field: string, given: WorkloadGrant["labels"] = {}): Record<string, string[]> {
  const entries = Object.entries(given).map(([key, value]) => [key, [...new Set([value].flat())].toSorted()] as const);
  const [bad] =
    entries.find(([key, list]) => !key || !list.length || list.some((one) => typeof one !== "string")) ?? [];
  if (bad !== undefined) throw new TypeError(`the ${field} ${quoted(bad)} needs a key and a value; give both as text`);
  return Object.fromEntries(entries.toSorted(([a], [b]) => compareText(a, b)));
}

/** The subject starts with `proxy:`, `workload:` or `operator:`, and is what revoking a holder goes by. */
export function holderOf(holder: TokenHolder): { subject: string; workload?: WorkloadClaim } {
  const { proxy, operator, mesh } = holder;
  if ([proxy, operator, mesh].filter((each) => each !== undefined).length !== 1)
    throw new TypeError("a token is for a proxy, for a mesh's workload or for an operator; give exactly one");
  if (operator !== undefined) return { subject: `operator:${checkedName(operator)}` };
  if (proxy !== undefined) {
    if (/^[^.]+\../.test(proxy)) return { subject: `proxy:${checkedName(proxy)}` };
    throw new TypeError(`${JSON.stringify(proxy)} is not a proxy's ID; write <mesh>.<name>, such as default.web-1`);
  }
  if (!/^[\w-]{1,253}$/.test(mesh))
    throw new TypeError(`${quoted(mesh)} is not a mesh's name; write one such as default`);
  const workload = { mesh, labels: sortedValues("label", holder.labels), tags: sortedValues("tag", holder.tags) };
  if (Buffer.byteLength(JSON.stringify(workload)) > CLAIM_BYTES_AT_MOST)
    throw new RangeError(`the labels and tags come to more than ${CLAIM_BYTES_AT_MOST} bytes; give fewer`);
  if (holder.name !== undefined) return { subject: `proxy:${mesh}.${checkedName(holder.name)}`, workload };
  if ([workload.labels, workload.tags].flatMap(Object.values).every((list: string[]) => list.includes(ANY_VALUE)))
    throw new TypeError(
      "such a token could be any workload of the mesh; give a name, or a label or tag such as kuma.io/workload=orders",
    );
  return { subject: `workload:${hash("sha256", JSON.stringify(workload)).slice(0, 32)}`, workload };
}
