import { deflateRawSync, inflateRawSync } from "node:zlib";
import {
  boolCoreTag,
  CORE_SCHEMA,
  EVENT_ID,
  floatCoreTag,
  getScalarValue,
  intCoreTag,
  loadAll,
  mergeTag,
  NOT_RESOLVED,
  parseEvents,
  YAMLException,
  type Event,
  type ScalarTagDefinition,
} from "js-yaml";
import { boundary } from "../util/lists.ts";
import { isObject } from "../util/plain.ts";
import { runAtOnce, type Steps } from "../util/steps.ts";
import { errorText, type Path } from "./diagnostic.ts";
import type { NotPlain } from "./not-plain.ts";
import { LimitError, MAX_DEPTH, MAX_VALUES, plainCopy, Spelled } from "./plain.ts";
import type { Kind } from "./resource.ts";

export const MAX_FILE_BYTES = 32 * 2 ** 20;
const PART_LENGTH = 16_384;

/** A resource as written, and where. */
export interface Document {
  /** Plain JSON. */
  readonly value: unknown;
  readonly file?: string | undefined;
  /** How to read it, if no plugin can. */
  readonly kind?: Kind | undefined;
  /** What the code that gave it wrote, and `value` cannot hold. */
  readonly notPlain?: readonly NotPlain[] | undefined;
  /** The line of a field, or of the nearest enclosing one that is written. */
  line?(path: Path): number | undefined;
}

/** A file that cannot be read as a whole. */
export class FileError extends Error {
  readonly code: string;
  readonly line: number | undefined;

  constructor(code: string, message: string, line?: number) {
    super(message);
    this.code = code;
    this.line = line;
  }
}

function keepingSpelling(tag: ScalarTagDefinition<number> | ScalarTagDefinition<boolean>): ScalarTagDefinition {
  return {
    ...tag,
    resolve(source, isExplicit, tagName) {
      const value = tag.resolve(source, isExplicit, tagName);
      return value === NOT_RESOLVED || String(value) === source ? value : new Spelled(value, source);
    },
  };
}

const SCHEMA = CORE_SCHEMA.withTags(
  mergeTag,
  keepingSpelling(intCoreTag),
  keepingSpelling(floatCoreTag),
  keepingSpelling(boolCoreTag),
);

/** YAML says that the first two bytes give the encoding. */
function encodingOf(bytes: Uint8Array): string {
  const [first, second] = bytes;
  if ((first === 0xff && second === 0xfe) || (first !== 0 && second === 0)) return "utf-16le";
  return (first === 0xfe && second === 0xff) || (first === 0 && second !== 0) ? "utf-16be" : "utf-8";
}

export function decodedText(bytes: Uint8Array): string {
  try {
    return new TextDecoder(encodingOf(bytes), { fatal: true }).decode(bytes);
  } catch {
    throw new FileError("encoding", "is not UTF-8 or UTF-16 text; save it as UTF-8");
  }
}

/** Where a node starts, and where its children do. */
interface Place {
  offset: number;
  children?: Map<string | number, Place>;
}

function places(text: string): Place[] {
  const events = parseEvents(text, {});
  let next = 0;
  const node = (event: Event | undefined): Place => {
    if (event?.type === EVENT_ID.SCALAR) return { offset: event.valueStart };
    if (event?.type === EVENT_ID.ALIAS) return { offset: event.anchorStart };
    if (event?.type !== EVENT_ID.MAPPING && event?.type !== EVENT_ID.SEQUENCE) return { offset: -1 };
    const children = new Map<string | number, Place>();
    for (let child = events[next++]; child && child.type !== EVENT_ID.POP; child = events[next++]) {
      const place = node(child);
      if (event.type === EVENT_ID.SEQUENCE) children.set(children.size, place);
      else
        children.set(child.type === EVENT_ID.SCALAR ? getScalarValue(text, child) : "", {
          ...node(events[next++]),
          offset: place.offset,
        });
    }
    return { offset: event.start, children };
  };
  const documents: Place[] = [];
  while (next < events.length) if (events[next++]?.type === EVENT_ID.DOCUMENT) documents.push(node(events[next++]));
  return documents;
}

/** Finds lines only when asked, since that costs a second parse. Until then the text is kept compressed. */
function lineFinder(source: string, linesBefore: number): (path: Path) => number | undefined {
  // As a string, since zlib's result is a view of a much larger buffer.
  const packed = deflateRawSync(source, { level: 1 }).toString("latin1");
  let root: Place | undefined;
  let lineStarts: number[] = [];
  return (path) => {
    if (!root) {
      const text = inflateRawSync(Buffer.from(packed, "latin1")).toString();
      root = { offset: -1, children: new Map(places(text).entries()) };
      lineStarts = [0, ...Array.from(text.matchAll(/\r\n?|\n/g), (match) => match.index + 1)];
    }
    let [place, offset]: [Place | undefined, number] = [root, -1];
    for (const part of path) {
      place = place?.children?.get(part);
      if (place && place.offset >= 0) offset = place.offset;
    }
    const line = boundary(lineStarts, (start) => start <= offset);
    return line === 0 ? undefined : linesBefore + line;
  };
}

/** Opens a JSON array, Kubernetes' `kind: List`, and the `{items}` that kumactl prints. */
export function* listedItems(value: unknown, path: Path = []): Generator<[value: unknown, path: Path]> {
  const isList =
    isObject(value) &&
    (typeof value.kind === "string" ? value.kind.endsWith("List") : !("type" in value)) &&
    ("items" in value || value.kind === "List");
  const items = isList ? (value.items ?? []) : value;
  if (Array.isArray(items))
    for (const [index, item] of items.entries())
      yield* listedItems(item, [...path, ...(isList ? ["items"] : []), index]);
  else if (value !== null && value !== undefined) yield [value, path];
}

/** Cuts a long text between documents, since the parser cannot pause. In YAML a line that starts so always starts one. */
function* textParts(text: string): Generator<string> {
  let start = 0;
  // A directive such as `%YAML` belongs to the document after it.
  for (const { index } of /^%/m.test(text) ? [] : text.matchAll(/(?<=\n)---[ \t\r\n]/g)) {
    if (index - start < PART_LENGTH) continue;
    yield text.slice(start, index);
    start = index;
  }
  yield text.slice(start);
}

const LINE_BREAK = /\r\n?|\n/;
const TEMPLATE_HOLE = /(?:^|[:,[-])[ \t]*(\{\{[^{}]{1,80}\}\})/;

function syntaxError({ reason, mark }: YAMLException, text: string, linesBefore: number): FileError {
  // YAML reads a hole as a mapping whose key is a mapping, and the parser does not say where that was.
  const isAnywhere = reason.includes("complex keys");
  for (const [index, line] of text.split(LINE_BREAK).entries()) {
    if (!isAnywhere && index !== mark?.line && index + 1 !== mark?.line) continue;
    if (/(^|[:-]) *\u00A0/.test(line) && !isAnywhere) {
      const message = "has a no-break space, as text copied from a web page may; type an ordinary space in its place";
      return new FileError("syntax", message, linesBefore + index + 1);
    }
    const [, hole] = TEMPLATE_HOLE.exec(line.replace(/(^|\s)#.*/, "")) ?? [];
    if (hole === undefined) continue;
    const message = `${hole} is a hole in a template, which kumactl, kuma-dp or Helm would fill in, but Meshloom does only for --dataplane; write the value in its place, or fill it in first with a tool such as sed`;
    return new FileError("syntax", message, linesBefore + index + 1);
  }
  const message = `is not valid YAML or JSON: ${reason}; correct this line, or the one before it`;
  return new FileError("syntax", message, mark && linesBefore + mark.line + 1);
}

/** The resources in a YAML or JSON file. Throws `FileError`. */
export function* parseFile(bytes: Uint8Array, file: string): Steps<Document[]> {
  if (bytes.length > MAX_FILE_BYTES) throw oversized();
  // Files joined with `cat` have a byte order mark in the middle.
  const text = decodedText(bytes).replaceAll(/^\uFEFF/gm, "");
  // Honest YAML has fewer values than characters; the rest of the allowance is for anchors.
  const budget = { values: MAX_VALUES + text.length };
  const documents: Document[] = [];
  let linesBefore = 0;
  for (const part of textParts(text)) {
    const lineAt = lineFinder(part, linesBefore);
    let at = 0;
    try {
      for (const document of loadAll(part, { schema: SCHEMA, maxDepth: MAX_DEPTH, maxTotalMergeKeys: MAX_VALUES })) {
        yield;
        for (const [item, start] of listedItems(plainCopy(document, budget), [at])) {
          // The parser's strings are views of the whole text, so without the clone each resource would keep its file alive.
          documents.push({ value: structuredClone(item), file, line: (path) => lineAt([...start, ...path]) });
          yield;
        }
        at++;
      }
    } catch (error) {
      if (error instanceof LimitError) throw new FileError("too-large", error.message, lineAt([at]));
      if (error instanceof YAMLException) throw syntaxError(error, part, linesBefore);
      throw new FileError("syntax", `cannot be read as YAML: ${errorText(error)}`);
    }
    linesBefore += part.split(LINE_BREAK).length - 1;
    yield;
  }
  return documents;
}

export const fileDocuments = (bytes: Uint8Array, file: string): Document[] => runAtOnce(parseFile(bytes, file));

export const oversized = (): FileError =>
  new FileError("too-large", `is larger than ${MAX_FILE_BYTES / 2 ** 20} MiB; split it into several files`);
