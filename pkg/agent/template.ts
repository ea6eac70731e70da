// A Dataplane as a Mustache template. Values are put in after the YAML is parsed, so that none can change its structure.
import { randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import Mustache, { type TemplateSpans } from "mustache";
import { errorText, quoted } from "../model/diagnostic.ts";
import { decodedText, fileDocuments, FileError, type Document } from "../model/yaml.ts";
import { isObject } from "../util/plain.ts";

const MAX_BYTES = 2 ** 20;

type Variables = ReadonlyMap<string, string>;

/** A filled template, and the id of the proxy that it describes. */
export interface FilledTemplate {
  readonly id: string;
  readonly document: Document & { readonly value: object };
}

interface Hole {
  readonly name: string;
  readonly line: number;
}

const lineBreaksIn = (text: string) => text.split("\n").length - 1;

function parsedTemplate(template: string): TemplateSpans {
  // Prettier does this to a hole, since it takes the braces for mappings.
  const split = /^[^#\n"']*\{ \{ ([\w.-]+) \} \}/m.exec(template);
  if (split) {
    const message = `has spaces between its braces; write {{ ${split[1]} }}, and keep YAML formatters off this file`;
    throw new FileError("syntax", message, lineBreaksIn(template.slice(0, split.index)) + 1);
  }
  try {
    return Mustache.parse(template);
  } catch (error) {
    const [, reason = errorText(error), offset] = /^(.*) at (\d+)$/s.exec(errorText(error)) ?? [];
    const message = `is not a Mustache template: ${reason}; close each {{ with }}, and each {{#name}} with {{/name}}`;
    const lastTag = Math.max(template.lastIndexOf("{{", Number(offset)), 0);
    throw new FileError("syntax", message, lineBreaksIn(template.slice(0, lastTag)) + 1);
  }
}

/** The YAML, with the marker and a hole's index wherever text is to go. Each line keeps its number. */
function markedText(template: string, variables: Variables, marker: string): { text: string; holes: Hole[] } {
  const holes: Hole[] = [];
  const parts: string[] = [];
  let [offset, line, written] = [0, 1, 1];
  const render = (spans: TemplateSpans, section: string): void => {
    for (const [type, content, start, , children] of spans) {
      line += lineBreaksIn(template.slice(offset, start));
      offset = start;
      if (written < line && (parts.at(-1) ?? "\n").endsWith("\n")) {
        parts.push("\n".repeat(line - written));
        written = line;
      }
      const name = content === "." ? section : content;
      const value = variables.get(name) ?? "";
      if (type === "text") {
        parts.push(content);
        written += lineBreaksIn(content);
      } else if (type !== "!" && content.includes("{{"))
        throw new FileError("syntax", "has a {{ that is not closed; close it with }}", line);
      else if (type === "name" || type === "&")
        // These are left for YAML to read, so that `port: {{ port }}` is a number and `"{{ port }}"` is not.
        parts.push(/^(\d+|true|false)$/.test(value) ? value : `${marker}${holes.push({ name, line }) - 1}x`);
      else if (type === ">") throw new FileError("syntax", "has a partial; write its text in its place", line);
      else if (Array.isArray(children) && (type === "#") === (value !== "")) render(children, name);
    }
  };
  render(parsedTemplate(template), ".");
  return { text: parts.join(""), holes };
}

function withTextFilled(value: unknown, fill: (text: string) => string): unknown {
  if (typeof value === "string") return fill(value);
  if (Array.isArray(value)) return value.map((item) => withTextFilled(item, fill));
  if (!isObject(value)) return value;
  const fields = new Map<string, unknown>();
  for (const [key, item] of Object.entries(value)) {
    if (fields.has(fill(key)))
      throw new FileError("syntax", `has the key ${quoted(fill(key))} twice once it is filled; change the variable`);
    fields.set(fill(key), withTextFilled(item, fill));
  }
  return Object.fromEntries(fields);
}

function filledTemplate(bytes: Uint8Array, file: string, variables: Variables): FilledTemplate {
  const marker = `hole${randomBytes(8).toString("hex")}x`;
  const { text, holes } = markedText(decodedText(bytes).replaceAll(/\r\n?/g, "\n"), variables, marker);
  const [document, another] = fileDocuments(Buffer.from(text), file);
  if (another) throw new FileError("invalid", "has a second resource; keep only the Dataplane", another.line?.([]));

  const markers = new RegExp(`${marker}(\\d+)x`, "g");
  const value = withTextFilled(document?.value, (marked) =>
    marked.replaceAll(markers, (_, index: string) => {
      const { name, line } = holes[Number(index)]!;
      const given = variables.get(name);
      if (given === undefined) throw new FileError("invalid", `{{ ${name} }} has no value; add -v ${name}=VALUE`, line);
      return given;
    }),
  );
  const invalid = (field: string, message: string) =>
    new FileError("invalid", `${field}: ${message}`, document?.line?.([field]));
  if (!isObject(value) || value.type !== "Dataplane")
    throw invalid("type", 'is not Dataplane; give a Dataplane in Universal form, with "type: Dataplane"');
  const [mesh, name] = Object.entries({ mesh: value.mesh ?? "default", name: value.name }).map(([field, part]) => {
    if (part === undefined || part === "" || typeof part === "object")
      throw invalid(field, `is missing or empty; write the proxy's ${field}`);
    return String(part as string);
  });
  return { id: `${mesh}.${name}`, document: { ...document, value } };
}

/** Reads and fills the template in a file, or for `-`, on standard input. */
export async function readTemplate(path: string, variables: Variables): Promise<FilledTemplate> {
  const file = path === "-" ? "<stdin>" : path;
  try {
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of path === "-" ? process.stdin : createReadStream(path)) {
      if ((size += chunk.length) > MAX_BYTES) throw new Error("is larger than 1 MiB; give a file with one Dataplane");
      chunks.push(chunk);
    }
    return filledTemplate(Buffer.concat(chunks), file, variables);
  } catch (error) {
    const line = error instanceof FileError && error.line !== undefined ? `:${error.line}` : "";
    throw new Error(`${file}${line}: ${errorText(error)}`, { cause: error });
  }
}
