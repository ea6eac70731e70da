import { STATUS_CODES } from "node:http";
import { withoutKeys } from "../inspect/redact.ts";

interface InvalidParameter {
  field: string;
  reason: string;
  /** By default, the body. */
  source?: "body" | "query" | "path";
}

/** A refusal, answered in Kuma's form. */
export class ApiError extends Error {
  readonly status: number;
  readonly parameters: readonly InvalidParameter[];
  /** Further fields of the body. */
  readonly extra: object;

  constructor(status: number, detail: string, parameters: readonly InvalidParameter[] = [], extra: object = {}) {
    super(detail);
    this.status = status;
    this.parameters = parameters;
    this.extra = extra;
  }

  /** The `instance` is the path that was asked for. */
  response(instance: string): Response {
    const { status, message: detail, parameters } = this;
    // kumactl prints `details` and `causes`, the older names of the same two fields.
    const invalid = parameters.length > 0 && {
      invalid_parameters: parameters.map((each) => ({ source: "body", ...each })),
      causes: parameters.map(({ field, reason }) => ({ field, message: reason })),
    };
    const title = STATUS_CODES[status];
    return Response.json(
      withoutKeys({ type: "/std-errors", status, title, instance, detail, details: detail, ...invalid, ...this.extra }),
      // This makes a browser ask for the token. Chromium ignores a header that lists Bearer as well.
      { status, headers: status === 401 ? { "WWW-Authenticate": 'Basic realm="Meshloom"' } : {} },
    );
  }
}

export const invalidParameter = (
  field: string,
  reason: string,
  source: InvalidParameter["source"] = "query",
): ApiError => new ApiError(400, `${field}: ${reason}`, [{ field, reason, source }]);
