// Schemas for a policy's fields, exported to plugins as `field`.
import type { z } from "zod";
import { quoted } from "../../model/diagnostic.ts";
import { text } from "../../model/fields.ts";

export {
  caution,
  count,
  duration,
  flag,
  host,
  hostname,
  httpOnly,
  labels,
  meshWide,
  percentage,
  port,
  positiveDuration,
  regex,
  text,
  unsupported,
} from "../../model/fields.ts";
export { tlsVersions } from "../../model/kinds/tls.ts";
export { callerMatch } from "../kind.ts";
export { backendRef } from "../../model/references.ts";
export { secretRef } from "../../model/secret-ref.ts";
export { collectorAddress, collectorUrl, logPath, openTelemetryCollector } from "./collectors.ts";
export { changeableHeaderName, headerChanges, headerMatch, headerName } from "./headers.ts";

/** From 0 to a million, as a number or as a decimal string such as `"1.9"`. */
export const decimal = text
  .refine((value) => /^\d+(\.\d+)?$/.test(value) && Number(value) <= 1e6, {
    error: ({ input }) => `${quoted(input)} is not a number from 0 to 1000000; write one such as 2 or "1.9"`,
  })
  .transform(Number);

/** For `superRefine`: of the fields that `type` chooses between, exactly the chosen one must be set. */
export function chosenByType(fields: Readonly<Record<string, string>>) {
  return (value: { type: string } & Record<string, unknown>, context: z.RefinementCtx): void => {
    const { type } = value;
    for (const name of new Set(Object.values(fields))) {
      const chosen = name === fields[type];
      if (chosen === (value[name] !== undefined)) continue;
      const message = chosen ? `is missing; type ${type} needs it` : `does not go with type ${type}; remove it`;
      context.addIssue({ code: "custom", path: [name], message });
    }
  };
}
