import { field, z } from "../../policy/index.ts";
import { template } from "./format.ts";

const pairs = z.array(z.object({ key: z.string().min(1), value: template }));

const formatWith = (omitEmptyValues: typeof field.flag) =>
  z
    .object({
      type: z.enum(["Plain", "Json"]),
      plain: template.optional(),
      json: pairs.min(1).optional(),
      omitEmptyValues: omitEmptyValues.default(false),
    })
    .superRefine(field.chosenByType({ Plain: "plain", Json: "json" }));

const format = formatWith(field.flag);
const tcpFormat = formatWith(
  field.unsupported(field.flag, 'over TCP an empty value is always written as "-"', { when: (on) => on }),
);

/** The forms of OTLP's `AnyValue` that Envoy can fill in. */
export interface AnyValue {
  stringValue?: string | undefined;
  arrayValue?: { values: AnyValue[] } | undefined;
  kvlistValue?: { values: { key: string; value: AnyValue }[] } | undefined;
}

const anyValue: z.ZodType<AnyValue> = z.lazy(() =>
  z
    .object({
      stringValue: template.optional(),
      arrayValue: z.object({ values: z.array(anyValue) }).optional(),
      kvlistValue: z.object({ values: z.array(z.object({ key: z.string(), value: anyValue })) }).optional(),
    })
    .refine(
      (value) => Object.keys(value).length === 1,
      "needs exactly one of stringValue, arrayValue and kvlistValue; set one",
    ),
);

const backend = z
  .object({
    type: z.enum(["File", "Tcp", "OpenTelemetry"]),
    file: z
      .object({
        path: field.logPath,
        format: format.optional(),
      })
      .optional(),
    tcp: z.object({ address: field.collectorAddress, format: tcpFormat.optional() }).optional(),
    openTelemetry: field.openTelemetryCollector
      .safeExtend({
        attributes: pairs.optional(),
        body: z.preprocess((body) => (typeof body === "string" ? { stringValue: body } : body), anyValue).optional(),
      })
      .optional(),
  })
  .superRefine(field.chosenByType({ File: "file", Tcp: "tcp", OpenTelemetry: "openTelemetry" }));

export const conf = z.object({ backends: z.array(backend).optional() });

export type Conf = z.output<typeof conf>;
export type Backend = z.output<typeof backend>;
export type Format = z.output<typeof format>;
