// Reads and writes Prometheus's text format, a few lines at a time, so that a large scrape takes little memory.

/** Some or all of the samples of one metric. A long family comes as several of these in a row. */
export interface Family {
  readonly name: string;
  type: string;
  help?: string | undefined;
  lines: string[];
  /** The application that it came from, if not from Envoy. */
  application?: string | undefined;
}

/** A name, and a value that is still escaped. */
export type Label = readonly [string, string];

export interface Sample {
  readonly name: string;
  readonly labels: readonly Label[];
  readonly value: number;
  readonly timestamp: string | undefined;
}

const LINES_AT_ONCE = 64;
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
export const sampleNames = ({ name, type }: Family): string[] => SUFFIXES.get(type)!.map((suffix) => name + suffix);

export const parseNumber = (text: string): number => Number(text.replace(/inf(inity)?$/i, "Infinity"));

export const escapeLabel = (value: string): string => value.replaceAll(/["\\]/g, "\\$&").replaceAll("\n", "\\n");

export const unescapeLabel = (value: string): string =>
  value.replaceAll(/\\(["\\n])/g, (_, letter: string) => (letter === "n" ? "\n" : letter));

/** Throws for what would make Prometheus refuse the whole scrape. */
export function parseSample(line: string): Sample {
  const invalid = () => new Error(`${JSON.stringify(line.slice(0, 80))} is not in Prometheus's text format`);
  const [, name, labelText = "", written = "", timestamp] = SAMPLE.exec(line) ?? [];
  const value = parseNumber(written);
  if (name === undefined || (Number.isNaN(value) && !/^nan$/i.test(written))) throw invalid();
  const labels = new Map<string, string>();
  for (LABEL.lastIndex = 0; LABEL.lastIndex < labelText.length;) {
    const [, key, text = ""] = LABEL.exec(labelText) ?? [];
    if (key === undefined || key === "__name__" || labels.has(key)) throw invalid();
    labels.set(key, text);
  }
  return { name, labels: [...labels], value, timestamp };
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

const nameOf = (line: string) => /^[\w:]*/.exec(line)![0];
const isTotal = (line: string) => /_(sum|count)$/.test(nameOf(line));

/** A histogram's or a summary's series takes several lines, and ends with its sum and count. */
const startsSeries = ({ type, lines }: Family, line: string) =>
  SUFFIXES.get(type)!.length === 1 || (isTotal(lines.at(-1)!) && !isTotal(line));

/** The lines are not yet checked, since a profile leaves most of them unread. */
export async function* readFamilies(chunks: AsyncIterable<string> | Iterable<string>): AsyncGenerator<Family> {
  let family: Family = { name: "", type: "untyped", lines: [] };
  for await (const lines of readLines(chunks)) {
    for (const line of lines.map((each) => each.trim())) {
      const [, keyword, subject, text = ""] = COMMENT.exec(line) ?? [];
      if (line === "" || (line.startsWith("#") && !subject)) continue;
      const name = subject ?? nameOf(line);
      const isSame = subject ? subject === family.name : sampleNames(family).includes(name);
      const isFull = subject
        ? family.lines.length > 0
        : family.lines.length >= LINES_AT_ONCE && startsSeries(family, line);
      if (!isSame || isFull) {
        if (family.lines.length > 0) yield family;
        family = isSame ? { ...family, lines: [] } : { name, type: "untyped", lines: [] };
      }
      if (keyword === "TYPE") family.type = SUFFIXES.has(text) ? text : "untyped";
      else if (keyword === "HELP") family.help = text;
      else if (!subject) family.lines.push(line);
    }
  }
  if (family.lines.length > 0) yield family;
}

/** The labels that are added to each of a family's samples. */
export function addedLabels({ application }: Family, common: Readonly<Record<string, string>>): Map<string, string> {
  const labels = new Map(Object.entries(common));
  return application === undefined ? labels : labels.set("meshloom_application", application);
}

/** As Prometheus does, it keeps a sample's own label under another name if one that is added would replace it. */
export const ownLabels = ({ labels }: Sample, added: ReadonlyMap<string, string>): Label[] =>
  labels.map(([key, value]) => {
    let name = key;
    while (added.has(name) || (name !== key && labels.some(([other]) => other === name))) name = `exported_${name}`;
    return [name, value];
  });

export async function* writeFamilies(
  families: AsyncIterable<Family>,
  common: Readonly<Record<string, string>>,
): AsyncGenerator<string> {
  const described = new Set<string>();
  for await (const family of families) {
    const { name, type, help, lines } = family;
    const added = addedLabels(family, common);
    const addedText = Array.from(added, ([key, value]) => `${key}="${escapeLabel(value)}"`).join();
    let text = described.has(name) ? "" : `${help ? `# HELP ${name} ${help}\n` : ""}# TYPE ${name} ${type}\n`;
    described.add(name);
    for (const sample of lines.map(parseSample)) {
      const own = ownLabels(sample, added).map(([key, value]) => `${key}="${value}",`);
      const value = String(sample.value)
        .replace(/^Infinity/, "+Inf")
        .replace("Infinity", "Inf");
      text += `${sample.name}{${own.join("")}${addedText}} ${value}${sample.timestamp ? ` ${sample.timestamp}` : ""}\n`;
    }
    yield text;
  }
}
