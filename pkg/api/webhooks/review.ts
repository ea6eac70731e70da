// The parts of an AdmissionReview that we read and write.
import { z } from "zod";
import { formatDiagnostic, type Diagnostic, type Finding } from "../../model/diagnostic.ts";
import { traced } from "../../sources/catalog.ts";

const VERSION = { apiVersion: "admission.k8s.io/v1", kind: "AdmissionReview" } as const;
const MAX_LINES = 20;

/** The API server's limit for annotations, which it applies only after injection. */
const MAX_TEXT = 256 * 1024;

const texts = z
  .record(z.string(), z.string())
  .refine((all) => Object.entries(all).flat().join("").length <= MAX_TEXT, "are over 256 KiB; shorten them");

export const objectMeta = z.looseObject({
  name: z.string().optional(),
  generateName: z.string().optional(),
  namespace: z.string().optional(),
  labels: texts.optional(),
  annotations: texts.optional(),
});

const anyObject = z.looseObject({ metadata: objectMeta });

export const admissionReview = z.object({
  apiVersion: z.literal(VERSION.apiVersion),
  kind: z.literal(VERSION.kind),
  request: z.object({
    uid: z.string().max(256),
    operation: z.enum(["CREATE", "UPDATE", "DELETE", "CONNECT"]),
    subResource: z.string().optional(),
    namespace: z.string().max(253).optional(),
    object: anyObject.nullish(),
    oldObject: anyObject.nullish(),
  }),
});

export type AdmissionRequest = z.output<typeof admissionReview>["request"];
export type ReviewedObject = z.output<typeof anyObject>;

/** An error among the diagnostics refuses the object. */
export interface Verdict {
  readonly diagnostics: readonly Diagnostic[];
  /** A JSON Patch. */
  readonly patch?: readonly object[];
}

export const isPod = ({ apiVersion, kind }: ReviewedObject): boolean => apiVersion === "v1" && kind === "Pod";

export const refusal = (path: Finding["path"], message: string): Finding => ({
  severity: "error",
  code: "invalid",
  path,
  message,
});

export const warning = (path: Finding["path"], message: string, code = "no-effect"): Finding => ({
  severity: "warning",
  code,
  path,
  message,
});

/** For findings whose paths start at the root of the object. */
export const diagnosticsOf = (findings: readonly Finding[]): Diagnostic[] =>
  findings.map((finding) => traced(finding, undefined));

function linesOf(diagnostics: readonly Diagnostic[], severity: Diagnostic["severity"]): string[] {
  const chosen = diagnostics.filter((each) => each.severity === severity);
  const lines = chosen.slice(0, MAX_LINES).map(formatDiagnostic);
  return chosen.length > MAX_LINES ? [...lines, `and ${chosen.length - MAX_LINES} more`] : lines;
}

export function reviewResponse(uid: string, { diagnostics, patch = [] }: Verdict): object {
  const errors = linesOf(diagnostics, "error");
  // kubectl puts "Warning:" before each.
  const warnings = linesOf(diagnostics, "warning").map((line) => line.replace(/^warning: /, ""));
  const outcome =
    errors.length > 0
      ? { allowed: false, status: { code: 400, reason: "BadRequest", message: errors.join("\n") } }
      : {
          allowed: true,
          ...(patch.length > 0 && {
            patchType: "JSONPatch",
            patch: Buffer.from(JSON.stringify(patch)).toString("base64"),
          }),
        };
  return { ...VERSION, response: { uid, ...outcome, ...(warnings.length > 0 && { warnings }) } };
}
