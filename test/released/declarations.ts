// Reads the declaration files that the build makes. The compiler starts each top-level statement at the margin.
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";

export interface Declaration {
  name: string;
  file: string;
  text: string;
}

const DECLARED = /^(?:export )?(?:declare )?(?:abstract )?(?:const|function|class|interface|type|enum) (\w+)/;
const LINK = /^(?:import|export)(?: type)? (?:\{(.*)\}|\*(?: as (\w+))?)(?: from "(.*)")?;$/;

const files = new Map<string, string[]>();
function statements(file: string): string[] {
  if (!files.has(file)) {
    const text = readFileSync(file, "utf8").replaceAll(/^ *\/\*\*[^]*?\*\/\n/gm, "");
    files.set(file, text.trim().split(/\n(?=[a-z])/));
  }
  return files.get(file)!;
}

/** Another package's types are that package's to export. */
const fileAt = (file: string, path: string) =>
  path.startsWith(".") ? join(dirname(file), path.replace(/\.[jt]s$/, ".d.ts")) : undefined;

/** The names that an import or an export gives, each with where it comes from. */
function links(file: string, statement: string): { as: string; name: string; from: string | undefined }[] {
  const [isLink, list, namespace, path] = LINK.exec(statement) ?? [];
  if (!isLink) return [];
  const from = path ? fileAt(file, path) : file;
  if (list === undefined) {
    const names = from && statement.startsWith("export") ? [...exportsOf(from).keys()] : [];
    return names.map((name) => ({ as: namespace ? `${namespace}.${name}` : name, name, from }));
  }
  const items = list.matchAll(/(?:type )?(\w+)(?: as (\w+))?/g);
  return Array.from(items, ([, name, as = name]) => ({ as, name, from })).filter(
    (link) => path || link.as !== link.name,
  );
}

function resolve(file: string | undefined, name: string): Declaration | undefined {
  for (const statement of file ? statements(file) : []) {
    if (DECLARED.exec(statement)?.[1] === name)
      return { name, file, text: statement.replace(/^(export )?(declare )?/, "") };
    const link = links(file, statement).find(({ as }) => as === name);
    if (link) return resolve(link.from, link.name);
  }
  return undefined;
}

export function exportsOf(file: string): Map<string, Declaration | undefined> {
  const exported = statements(file).filter((statement) => statement.startsWith("export"));
  return new Map(
    exported.flatMap((statement) => {
      const declared = DECLARED.exec(statement)?.[1];
      const given = declared ? [{ as: declared, name: declared, from: file }] : links(file, statement);
      return given.map(({ as, name, from }) => [as, resolve(from, name)]);
    }),
  );
}

function mentions({ file, text }: Declaration): (Declaration | undefined)[] {
  // Envoy's messages are all imported as `Message<"full.name">`.
  if (file.includes("generated")) return [];
  const words = new Set(text.replaceAll(/"[^"]*"/g, "").match(/(?<![\w.])[A-Z]\w*/g));
  return [
    ...Array.from(words, (word) => resolve(file, word)),
    ...Array.from(text.matchAll(/import\("(.*?)"\)\.(\w+)/g), ([, path, name]) => resolve(fileAt(file, path), name)),
  ];
}

const keyOf = ({ name, file }: Declaration) => `${name} ${file}`;
const exportedBy = (entryPoints: string[]) =>
  entryPoints.flatMap((file) => [...exportsOf(file).values()]).filter(Boolean);

/** What the entry points export, and all that it mentions, in order of name. */
export function reachableFrom(entryPoints: string[]): Declaration[] {
  const found = new Map(exportedBy(entryPoints).map((each) => [keyOf(each), each]));
  for (const each of found.values()) for (const next of mentions(each)) if (next) found.set(keyOf(next), next);
  return [...found.keys()].toSorted().map((key) => found.get(key));
}

/** A constant that a type is made from, as in `(typeof PROTOCOLS)[number]`, is no type. */
export function unexportedTypes(entryPoints: string[]): Declaration[] {
  const exported = new Set(exportedBy(entryPoints).map(keyOf));
  return reachableFrom(entryPoints).filter(
    (each) => !exported.has(keyOf(each)) && !/^(const|function) /.test(each.text),
  );
}
