import { field, z } from "../../policy/index.ts";

const KILO: Record<string, number> = { kbps: 1, Mbps: 1000, Gbps: 1_000_000 };

export function kbps(text: string): number {
  const [, number = 0, unit = ""] = /^(\d{1,9})\s?(kbps|Mbps|Gbps)$/.exec(text) ?? [];
  return Number(number) * (KILO[unit] ?? 0);
}

const { percentage } = field;
const bandwidth = z
  .string()
  .refine(kbps, 'is not a bandwidth; write a whole number with kbps, Mbps or Gbps, such as "50kbps"');

const fault = z
  .object({
    abort: z.object({ httpStatus: z.int().min(200).max(599), percentage }).optional(),
    delay: z.object({ value: field.positiveDuration, percentage }).optional(),
    responseBandwidth: z.object({ limit: bandwidth, percentage }).optional(),
  })
  .refine((each) => Object.keys(each).length > 0, "is empty; add abort, delay or responseBandwidth");

export const conf = z.object({ http: field.httpOnly(z.array(fault)).optional() });

export type Conf = z.output<typeof conf>;
export type Fault = z.output<typeof fault>;
