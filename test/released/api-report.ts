// Compares two reports of the public API by what a caller can write, so that unexported types may be renamed or moved.

/** A `Pick` of one member, which promises that member and none of the type's others. */
const PICK = /Pick<(\w+), "(\w+)">/;
/** Such a `Pick`, a word, a string or a punctuation mark of a declaration. */
const TOKEN = /Pick<\w+, "\w+">|"[^"]*"|[\w$.]+|=>|\S/g;

/** The tokens of each declaration, by name. Types from different files may share a name. */
type Declarations = Map<string, string[][]>;

function parseDeclarations(lines: string): Declarations {
  const declarations: Declarations = new Map();
  for (const statement of lines.split(/\n(?=[a-z])/)) {
    const [, name = "", ...tokens] = statement.match(TOKEN) ?? [];
    declarations.set(name, [...(declarations.get(name) ?? []), withoutTypeParameters(tokens)]);
  }
  return declarations;
}

/** A type parameter may have the name of a declared type, and must not be taken for it. */
function withoutTypeParameters(tokens: string[]): string[] {
  const parameters = new Set<string>();
  for (let [at, depth] = [0, 0]; at === 0 ? tokens[0] === "<" : depth > 0; at++) {
    depth += Number(tokens[at] === "<") - Number(tokens[at] === ">");
    if (depth === 1 && "<,".includes(tokens[at])) parameters.add(tokens[at + 1]);
  }
  return tokens.map((token) => (parameters.has(token) ? "unknown" : token));
}

/** Yields the path of each member, argument and string choice of a declaration, and of the types that it mentions. */
function* memberPaths(
  declarations: Declarations,
  name: string,
  root: string,
  within: string[] = [],
): Generator<string> {
  for (const tokens of within.includes(name) ? [] : (declarations.get(name) ?? [])) {
    const scopes = [{ bracket: "", outer: root, path: root, count: 0 }];
    for (const [at, token] of tokens.entries()) {
      const scope = scopes.at(-1)!;
      const isName = /^[\w$]+$/.test(token) && /^\??[:(]/.test(tokens.slice(at + 1, at + 3).join(""));
      const startsMember = scope.bracket === "{" && ["{", ";", "readonly"].includes(tokens[at - 1]);
      const [, whole, picked] = PICK.exec(token) ?? [];
      if (picked) {
        const member = `${scope.path} ${picked}`;
        const paths = [...memberPaths(declarations, whole, scope.path, [...within, name])];
        yield* declarations.has(whole) ? paths.filter((path) => `${path} `.startsWith(`${member} `)) : [member];
      } else if ("{([".includes(token)) scopes.push({ bracket: token, outer: scope.path, path: scope.path, count: 0 });
      else if ("})]".includes(token)) scopes.pop();
      else if (startsMember && (isName || tokens[at + 1] === "<")) yield (scope.path = `${scope.outer} ${token}`);
      else if (token === ";") scope.path = scope.outer;
      else if (token === ":" && scope.bracket === "(") yield `${scope.path} argument-${++scope.count}`;
      else if (token.startsWith('"')) yield `${scope.path} ${token}`;
      else if (!isName) yield* memberPaths(declarations, token, scope.path, [...within, name]);
    }
  }
}

/** Each spelling of a flag, and whether it takes a value or a list. What the value is called does not matter. */
function flagPaths(command: string, usage: string): string[] {
  const forms = ["", ...(/[<[]/.test(usage) ? [" <>"] : []), ...(usage.includes("...") ? [" <> ..."] : [])];
  return (usage.match(/(?<=^| )-[\w-]+/g) ?? []).flatMap((flag) => forms.map((form) => `${command} ${flag}${form}`));
}

function promisedPaths(report: string): Set<string> {
  const sections = report.trim().split("\n\n");
  const declarations = parseDeclarations(sections.pop()!.replace(/.*\n/, ""));
  return new Set(
    sections.flatMap((section) => {
      const [heading, ...lines] = section.split("\n");
      const owner = heading.replace(/^# (command: )?/, "");
      const pathsOf = (line: string) =>
        heading.startsWith("# command")
          ? flagPaths(owner, line)
          : [`${owner} ${line}`, ...memberPaths(declarations, line.split(".").at(-1)!, `${owner} ${line}`)];
      return [owner, ...lines.flatMap(pathsOf)];
    }),
  );
}

/** What the first report has and the second lacks, as paths such as `meshloom ControlPlaneOptions xds listen`. */
export function removals(released: string, current: string): string[] {
  const kept = promisedPaths(current);
  const lost = new Set([...promisedPaths(released)].filter((path) => !kept.has(path)));
  return [...lost].filter((path) => !lost.has(path.slice(0, path.lastIndexOf(" "))));
}
