// `kumactl generate dataplane-token`.
import { Hono } from "hono";
import { z } from "zod";
import { fieldName } from "../../model/diagnostic.ts";
import { duration, seconds } from "../../model/fields.ts";
import { LABELS } from "../../model/resource.ts";
import { validated } from "../../model/validate.ts";
import { bodyDocuments } from "../bodies.ts";
import type { ApiContext } from "../context.ts";
import { ApiError, invalidParameter } from "../errors.ts";
import { callerOf } from "../guards.ts";

/** kumactl sends an empty string for a flag that was not given. */
const unlessEmpty = <Schema extends z.ZodType>(schema: Schema) =>
  z.preprocess((value) => (value === "" ? undefined : value), schema.optional());

const tokenRequest = z
  .object({
    mesh: z.string().min(1),
    name: unlessEmpty(z.string()),
    workload: unlessEmpty(z.string()),
    tags: z.record(z.string(), z.array(z.string())).default({}),
    type: unlessEmpty(z.enum(["dataplane"])),
    validFor: unlessEmpty(duration),
  })
  .refine(({ name, workload, tags }) => name ?? workload ?? Object.keys(tags).length > 0, {
    path: ["name"],
    error: "is missing, so the token could be any workload of the mesh; give --name, --workload or --tag",
  });

export function tokenRoutes({ internals }: ApiContext): Hono {
  return new Hono().post("/tokens/dataplane", async (c) => {
    const { value, findings } = validated(tokenRequest, (await bodyDocuments(c.req))[0]?.value ?? {});
    const [fault] = findings;
    if (fault || !value) throw invalidParameter(fieldName(fault?.path ?? []), fault?.message ?? "", "body");
    const { mesh, name, workload, tags, validFor } = value;
    const labels = workload === undefined ? undefined : { [LABELS.workload]: workload };
    try {
      const options = { validForSeconds: validFor && seconds(validFor) };
      return c.text(await internals.issueToken({ mesh, name, labels, tags }, options, callerOf(c)));
    } catch (error) {
      throw error instanceof TypeError || error instanceof RangeError ? new ApiError(400, error.message) : error;
    }
  });
}
