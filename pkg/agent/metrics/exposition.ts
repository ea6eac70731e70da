// Reads and writes Prometheus's text format, a few lines at a time, so that a large scrape takes little memory.

/** Some or all of the samples of one metric. A long family comes as several of these in a row. */
export interface Family {
  readonly name: string;
  type: string;
  help?: string | undefined;
  lines: string[];
}

export type Label = readonly [name: string, value: string];
export type Labels = Readonly<Record<string, string>>;

interface Sample {
  readonly name: string;
  /** The values are still escaped. */
  readonly labels: Map<string, string>;
  readonly value: number;
  readonly timestamp: string | undefined;
}

const APPLICATION_LABEL = "meshloom_application";
const [LINES_AT_ONCE, MOST_LINES_AT_ONCE] = [64, 1024];
const LONGEST_LINE = 65_536;

const SUFFIXES = new Map([
  ["counter", [""]],
  ["gauge", [""]],
  ["untyped", [""]],
  ["summary", ["", "_sum", "_count"]],
  ["histogram", ["", "_bucket", "_sum", "_count"]],
]);

const COMMENT = /^#[ \t]+(HELP|TYPE)[ \t]+([a-z_:][\w:]*)(?:[ \t]+(.*))?$/is;
const SAMPLE = /^([a-z_:][\w:]*)(?:[ \t]*\{(.*)\}[ \t]*|[ \t]+)([\w.+-]+)(?:[ \t]+(-?\d{1,18}))?$/is;
const LABEL = /[ \t]*([a-z_]\w*)[ \t]*=[ \t]*"([^"\\]*(?:\\.[^"\\]*)*)"[ \t]*(?:,[ \t]*|$)/isy;

/** The names that a family's samples may have. */
export const sampleNames = ({ name, type }: Pick<Family, "name" | "type">): string[] =>
  SUFFIXES.get(type)!.map((suffix) => name + suffix);

export const parseNumber = (text: string): number => Number(text.replace(/inf(inity)?$/i, "Infinity"));

const escapeLabel = (value: string): string => value.replaceAll(/["\\]/g, "\\$&").replaceAll("\n", "\\n");

export const unescapeLabel = (value: string): string =>
  value.replaceAll(/\\(["\\n])/g, (_, letter: string) => (letter === "n" ? "\n" : letter));

/** Throws for what would make Prometheus refuse the whole scrape. */
export function parseSample(line: string): Sample {
  const invalid = () => new Error(`${JSON.stringify(line.slice(0, 80))} is not in Prometheus's text format`);
  const [, name, inBraces = "", written = "", timestamp] = SAMPLE.exec(line) ?? [];
  const value = parseNumber(written);
  if (name === undefined || (Number.isNaN(value) && !/^nan$/i.test(written))) throw invalid();
  const labels = new Map<string, string>();
  for (LABEL.lastIndex = 0; LABEL.lastIndex < inBraces.length;) {
    const [, key, text = ""] = LABEL.exec(inBraces) ?? [];
    if (key === undefined || key === "__name__" || labels.has(key)) throw invalid();
    labels.set(key, text);
  }
  return { name, labels, value, timestamp };
}

async function* readLines(chunks: AsyncIterable<string> | Iterable<string>): AsyncGenerator<string[]> {
  let rest = "";
  for await (const chunk of chunks) {
    const lines = (rest + chunk).split("\n");
    if (lines.some(({ length }) => length > LONGEST_LINE)) throw new Error("a line is longer than 64 KiB");
    rest = lines.pop()!;
    yield lines;
  }
  yield [rest];
}

/** A part of a string keeps the whole in memory, and a family's name outlives the chunk that it came in. */
const copyOf = (text: string) => Buffer.from(text).toString();

const nameOf = (line: string) => /^[\w:]*/.exec(line)![0];
const labelsOf = (line: string) => line.slice(line.indexOf("{") + 1, line.lastIndexOf("}") + 1);

/** A histogram's or a summary's series takes several lines, which end with its sum and count and must stay together. */
function isFull({ type, lines }: Family, next: string): boolean {
  if (lines.length < LINES_AT_ONCE) return false;
  if (SUFFIXES.get(type)!.length === 1 || lines.length >= MOST_LINES_AT_ONCE) return true;
  const last = lines.at(-1)!;
  return /_(sum|count)$/.test(nameOf(last)) && labelsOf(last) !== labelsOf(next);
}

/** The lines are not yet checked, since a profile leaves most of them unread. */
export async function* readFamilies(chunks: AsyncIterable<string> | Iterable<string>): AsyncGenerator<Family> {
  let family: Family = { name: "", type: "untyped", lines: [] };
  for await (const lines of readLines(chunks)) {
    for (const line of lines.map((each) => each.trim())) {
      const comment = line.startsWith("#") ? COMMENT.exec(line) : undefined;
      if (line === "" || comment === null) continue;
      const name = comment?.[2] ?? nameOf(line);
      const isSame = name === family.name || (!comment && sampleNames(family).includes(name));
      if (!isSame || (comment ? family.lines.length > 0 : isFull(family, line))) {
        if (family.lines.length > 0) yield family;
        family = isSame ? { ...family, lines: [] } : { name: copyOf(name), type: "untyped", lines: [] };
      }
      const text = comment?.[3] ?? "";
      if (!comment) family.lines.push(line);
      else if (comment[1] === "HELP") family.help = text;
      else family.type = SUFFIXES.has(text) ? text : "untyped";
    }
  }
  if (family.lines.length > 0) yield family;
}

const labelText = ([key, value]: Label) => `${key}="${value}"`;

/**
 * An application's sample as Envoy would write it, with braces and no stray spaces, and with the application's name.
 * As in Prometheus, a label whose name is among those that the agent adds is kept under another.
 */
export function normalizedSample(line: string, application: string, common: Labels): string {
  const { name, labels, value, timestamp } = parseSample(line);
  const isAdded = (key: string) => key === APPLICATION_LABEL || Object.hasOwn(common, key);
  for (const [key, text] of labels) {
    if (!isAdded(key)) continue;
    let free = key;
    while (isAdded(free) || labels.has(free)) free = `exported_${free}`;
    labels.set(free, text).delete(key);
  }
  labels.set(APPLICATION_LABEL, escapeLabel(application));
  const number = value === Infinity ? "+Inf" : value === -Infinity ? "-Inf" : value;
  return `${name}{${Array.from(labels, labelText).join()}} ${number}${timestamp ? ` ${timestamp}` : ""}`;
}

/** The lines must be Envoy's, or normalized. */
export async function* writeFamilies(families: AsyncIterable<Family>, common: Labels): AsyncGenerator<string> {
  const added = Object.entries(common)
    .map(([key, value]) => labelText([key, escapeLabel(value)]))
    .join();
  const described = new Set<string>();
  for await (const { name, type, help, lines } of families) {
    let text = described.has(name) ? "" : `${help ? `# HELP ${name} ${help}\n` : ""}# TYPE ${name} ${type}\n`;
    described.add(name);
    for (const line of lines) {
      const at = line.indexOf("{") + 1;
      text += `${line.slice(0, at)}${added}${line[at] === "}" ? "" : ","}${line.slice(at)}\n`;
    }
    yield text;
  }
}
