// Kuma's ways of matching and changing HTTP headers, and their Envoy forms.
import { z } from "zod";
import { holdsKey } from "../../envoy/redact.ts";
import type { Message } from "../../envoy/types.ts";
import { quoted } from "../../model/diagnostic.ts";
import { caution, regex, text } from "../../model/fields.ts";

export const headerName = text
  .refine((name) => /^:?[\w!#$%&'*+.^`|~-]{1,256}$/.test(name), {
    error: ({ input }) => `${quoted(input)} is not a header name; use letters, digits and "-"`,
  })
  // In lower case a key would no longer be recognised, and so would be shown.
  .refine((name) => !holdsKey(name), "is a private key, not a header name; write the header's name here")
  .transform((name) => name.toLowerCase());

/** Envoy refuses configuration that changes these. */
export const changeableHeaderName = headerName.refine(
  (name) => name !== "host" && !name.startsWith(":"),
  "cannot be changed as a header; use a URL rewrite for the host and path",
);

const headerValue = text.refine((value) => !/[\0\r\n]/.test(value), "has a line break or NUL; write it on one line");

/** `{ name, type, value }`, for `headerMatcher`. */
export const headerMatch = z
  .object({
    name: headerName,
    type: z.enum(["Exact", "Present", "RegularExpression", "Absent", "Prefix"]).default("Exact"),
    value: headerValue.optional(),
  })
  .superRefine(({ type, value }, context) => {
    const refuse = (message: string) => context.addIssue({ code: "custom", path: ["value"], message });
    if (type === "Present" || type === "Absent") {
      if (value) refuse(`has no meaning for type ${type}; remove it`);
    } else if (value === undefined || (type === "Prefix" && value === ""))
      refuse("is missing; add it, or use type Present");
    else if (type === "RegularExpression")
      for (const { message } of regex.safeParse(value).error?.issues ?? []) refuse(message);
  });

export function headerMatcher({
  name,
  type,
  value = "",
}: z.output<typeof headerMatch>): Message<"envoy.config.route.v3.HeaderMatcher"> {
  // Envoy keeps the Host header under its HTTP/2 name.
  const header = name === "host" ? ":authority" : name;
  if (type === "Present" || type === "Absent") return { name: header, presentMatch: type === "Present" };
  return {
    name: header,
    stringMatch:
      type === "Exact" ? { exact: value } : type === "Prefix" ? { prefix: value } : { safeRegex: { regex: value } },
  };
}

// Envoy reads "%" as the start of a command, and the user's text must stay text.
const escaped = (value: string) => value.replaceAll("%", "%%");

// A command's name has three characters or more, which tells it from percent-encoding such as %C3%A9.
const COMMAND = /%[A-Z]{2}[A-Z\d_]+(\([^)]*\))?(:\d+)?%/;

const addedValue = caution(
  headerValue.refine(
    (value) => Buffer.byteLength(escaped(value)) <= 16_384,
    'is too long; keep it within 16384 bytes, counting each "%" twice',
  ),
  "literal-text",
  (value) => {
    const command = COMMAND.exec(value)?.[0];
    return (
      command &&
      `${quoted(command)} is sent as that text, where Kuma has Envoy fill it in; to fill it in, add the header with a MeshProxyPatch`
    );
  },
);

const headerList = z.array(z.object({ name: changeableHeaderName, value: addedValue })).max(16);

/** Headers to `set` and to `add`, for `headersToAdd`. */
export const headerChanges = z.object({ set: headerList.optional(), add: headerList.optional() });

export function headersToAdd({
  set = [],
  add = [],
}: z.output<typeof headerChanges>): Message<"envoy.config.core.v3.HeaderValueOption">[] {
  const header = ({ name, value }: { name: string; value: string }) => ({ key: name, value: escaped(value) });
  return [
    ...set.map((item) => ({ header: header(item), appendAction: "OVERWRITE_IF_EXISTS_OR_ADD" as const })),
    ...add.map((item) => ({ header: header(item), appendAction: "APPEND_IF_EXISTS_OR_ADD" as const })),
  ];
}
