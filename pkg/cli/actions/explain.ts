import type { DestinationExplanation, Explanation, PolicyMatches } from "../../inspect/explain.ts";
import type { FactExplanation } from "../../inspect/explain-facts.ts";
import type { PolicyMiss } from "../../inspect/explain-misses.ts";
import type { PolicyExplanation, ValueSource } from "../../inspect/explain-settings.ts";
import { printable, sortedDiagnostics } from "../../model/diagnostic.ts";
import { print, printJson, reported } from "../output.ts";
import { subjectOf, type SubjectOptions } from "../subject.ts";

const indented = (lines: readonly string[]) => lines.map((line) => `  ${line}`);

function sourceText(source: ValueSource): string {
  if (typeof source === "string") return source;
  const [kind, , name] = source.resource?.split("/") ?? [];
  const place = [source.file, source.line].filter((part) => part !== null).join(":");
  return [kind && `${kind} ${name}`, place].filter(Boolean).join(", ");
}

const missLine = (miss: PolicyMiss) => `${sourceText(miss)}${miss.field ? `, ${miss.field}` : ""}: ${miss.reason}`;

function effectiveLines({ kind, route, callers, values }: PolicyExplanation): string[] {
  const only = route ? ` on the routes of ${route}` : callers ? ` for callers ${JSON.stringify(callers)}` : "";
  const lines = values.flatMap(({ field, value, setBy, overrode }) => [
    `${field}: ${JSON.stringify(value)}  (${sourceText(setBy)})`,
    ...overrode.map((each) => `  overrode ${JSON.stringify(each.value)}  (${sourceText(each.setBy)})`),
  ]);
  return [kind + only, ...indented(lines)];
}

function policyLines({ policies, missed, moreMissed }: PolicyMatches): string[] {
  const misses = [...missed.map(missLine), ...(moreMissed > 0 ? [`and ${moreMissed} more`] : [])];
  return [...policies.flatMap(effectiveLines), ...(misses.length > 0 ? ["not applied", ...indented(misses)] : [])];
}

const section = (title: string, lines: readonly string[]) => (lines.length > 0 ? [title, ...indented(lines)] : []);

function factLine({ kind, fact, key, value, omitted }: FactExplanation): string {
  const name = key === undefined ? fact : `${fact}(${JSON.stringify(key)})`;
  return `${name}: ${omitted ?? JSON.stringify(value)}  (read by ${kind})`;
}

const factLines = ({ facts }: { facts: FactExplanation[] }) => section("facts", facts.map(factLine));

const speaking = (subject: PolicyMatches & { protocol: string; appProtocol?: string; reason: string }) => [
  `protocol ${subject.appProtocol ? `${subject.appProtocol}/` : ""}${subject.protocol}: ${subject.reason}`,
  ...policyLines(subject),
];

function calling({ call: { outcome, reason, rule }, ...destination }: DestinationExplanation): string[] {
  const place = rule?.file ? `  (${sourceText({ ...rule, resource: null })})` : "";
  return [`call ${outcome === "mixed" ? "partly allowed" : outcome}: ${reason}${place}`, ...speaking(destination)];
}

const nameOf = ({ service, port }: DestinationExplanation) => (port === null ? service : `${service}:${port}`);

const namesLine = ({ hostnames = [], addresses = [] }: DestinationExplanation) =>
  addresses.length > 0 ? [`known as ${[...hostnames, ...addresses].join(", ")}`] : [];

const listening = ({ listen, open }: { listen: string; open: boolean }) =>
  `on ${listen}${open ? "" : " (no listener)"}`;

function sections({ outbounds, inbounds, proxyWide, invalid }: Explanation): string[][] {
  return [
    ...outbounds.map((outbound) =>
      section(`outbound to ${nameOf(outbound)} ${listening(outbound)}`, [
        ...namesLine(outbound),
        ...calling(outbound),
        ...factLines(outbound),
        ...outbound.backends.flatMap((each) =>
          section(
            `backend ${nameOf(each)} (only what these set on the cluster ${each.cluster} applies)`,
            calling(each),
          ),
        ),
      ]),
    ),
    ...inbounds.map((inbound) =>
      section(`inbound ${inbound.section} ${listening(inbound)}`, [...speaking(inbound), ...factLines(inbound)]),
    ),
    section("the whole proxy", [...policyLines(proxyWide), ...factLines(proxyWide)]),
    section("invalid", invalid.map(missLine)),
  ].filter((lines) => lines.length > 0);
}

export default async function explain(
  options: SubjectOptions & { proxy: string; to?: string; zone?: string; json?: boolean },
): Promise<number> {
  const subject = await subjectOf(options);
  const result = await subject.explain(options.proxy, options);
  const text = sections(result).map((lines) => lines.map(printable).join("\n"));
  if (options.json) printJson(result);
  else print(text.join("\n\n") || `${options.proxy} has no inbounds, outbounds or policies`);
  return reported(sortedDiagnostics([...(await subject.diagnostics()), ...result.diagnostics]));
}
