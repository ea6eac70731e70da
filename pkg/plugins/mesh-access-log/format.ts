import { field } from "../../policy/index.ts";
import { ENVOY_COMMANDS, NEWER_COMMANDS, NEWER_FORMS, type Syntax } from "./commands.ts";

const KUMA_COMMANDS = [
  "KUMA_MESH",
  "KUMA_ZONE",
  "KUMA_WORKLOAD",
  "KUMA_SOURCE_SERVICE",
  "KUMA_DESTINATION_SERVICE",
  "KUMA_SOURCE_ADDRESS",
  "KUMA_SOURCE_ADDRESS_WITHOUT_PORT",
  "KUMA_TRAFFIC_DIRECTION",
] as const;

/** What takes each one's place, itself a format. */
export type Variables = Record<(typeof KUMA_COMMANDS)[number], string>;

// Kuma's default lines, which its users' dashboards parse.
export const HTTP_LINE =
  '[%START_TIME%] %KUMA_MESH% "%REQ(:METHOD)% %REQ(X-ENVOY-ORIGINAL-PATH?:PATH)% %PROTOCOL%" %RESPONSE_CODE% %RESPONSE_FLAGS% %BYTES_RECEIVED% %BYTES_SENT% %DURATION% %RESP(X-ENVOY-UPSTREAM-SERVICE-TIME)% "%REQ(X-FORWARDED-FOR)%" "%REQ(USER-AGENT)%" "%REQ(X-B3-TRACEID?X-DATADOG-TRACEID)%" "%REQ(X-REQUEST-ID)%" "%REQ(:AUTHORITY)%" "%KUMA_SOURCE_SERVICE%" "%KUMA_DESTINATION_SERVICE%" "%KUMA_SOURCE_ADDRESS_WITHOUT_PORT%" "%UPSTREAM_HOST%"';
export const TCP_LINE =
  "[%START_TIME%] %RESPONSE_FLAGS% %KUMA_MESH% %KUMA_SOURCE_ADDRESS_WITHOUT_PORT%(%KUMA_SOURCE_SERVICE%)->%UPSTREAM_HOST%(%KUMA_DESTINATION_SERVICE%) took %DURATION%ms, sent %BYTES_SENT% bytes, received: %BYTES_RECEIVED% bytes";

/** An escaped percent sign, a command, or a stray percent sign. */
const TOKEN = /%%|%([A-Z\d_]+)(?:\((.*?)\))?(?::(\d+))?%|%/g;
const LONGEST = 16_384;

const isKumaCommand = (name: string | undefined): name is keyof Variables =>
  KUMA_COMMANDS.some((each) => each === name);

function tokenProblem([token, name, argument = "", length]: RegExpMatchArray): string | undefined {
  if (token === "%")
    return 'has a "%" that starts no command; write "%%" for a percent sign, or a command such as %DURATION%';
  if (name === undefined) return undefined;
  const syntax: Syntax | undefined = isKumaCommand(name) ? { argument: "none" } : ENVOY_COMMANDS.get(name);
  if (!syntax) return `%${name}% is not a command of Envoy's or Kuma's; check its spelling`;
  if (argument === "" && syntax.argument === "required") return `${token} needs an argument; write %${name}(...)%`;
  if (argument !== "" && syntax.argument === "none") return `%${name}% takes no argument; remove it`;
  if (length !== undefined && !syntax.length) return `%${name}% takes no length; remove ":${length}"`;
  if (Number(length) > 2 ** 32) return `${token} has too large a length; remove ":${length}"`;
  if (argument !== "" && syntax.pattern?.test(argument) === false)
    return `Envoy does not take ${JSON.stringify(argument)} as the argument of %${name}%; see its list of command operators`;
  return undefined;
}

function tokenRisk([token, name = ""]: RegExpMatchArray): string | undefined {
  if (NEWER_COMMANDS.has(name) || NEWER_FORMS.test(token))
    return `Envoy 1.36 rejects a listener that has ${token}; make sure that each proxy is new enough for it`;
  if (ENVOY_COMMANDS.get(name)?.unchecked)
    return `only Envoy can check the argument of %${name}%, and it rejects a listener over a bad one; try it on one proxy first`;
  return undefined;
}

const checkedText = field.text.superRefine((text, context) => {
  const problem =
    text.length > LONGEST
      ? `is too long; keep it within ${LONGEST} characters`
      : Array.from(text.matchAll(TOKEN), tokenProblem).find(Boolean);
  if (problem) context.addIssue(problem);
});

/** Text with commands in it. Envoy would reject the whole listener over a bad one. */
export const template = field.caution(checkedText, "unchecked", (text) =>
  Array.from(text.matchAll(TOKEN), tokenRisk).find(Boolean),
);

export const escaped = (text: string): string => text.replaceAll("%", "%%");

export const expanded = (text: string, variables: Variables): string =>
  text.replaceAll(TOKEN, (token, name?: string) => (isKumaCommand(name) ? variables[name] : token));
