// The last step of the build. A library that takes megabytes to install, and of which we use little, is a devDependency.
// This copies the part that is used into dist/vendor, with its licence, and points the compiled files at the copy.
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { defineConfig, type Plugin } from "rolldown";

const manifest = (dir: string) => JSON.parse(readFileSync(join(dir, "package.json"), "utf8"));
const dependencies = Object.keys(manifest(".").dependencies);
const libraryFolder = (file: string) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(file)?.[0];

function notice(dir: string): string {
  const { name, version, license, author } = manifest(dir);
  const files = readdirSync(dir).filter((file) => /^(licen[cs]e|notice|copying)/i.test(file));
  const texts = files.map((file) => readFileSync(join(dir, file), "utf8"));
  if (texts.length === 0) texts.push(`By ${author.name ?? author}. The package has no licence file.`);
  return [`# ${name} ${version} (${license})`, ...texts].join("\n\n");
}

const licences: Plugin = {
  name: "licences",
  generateBundle(_, bundle) {
    const files = Object.values(bundle).flatMap((output) => (output.type === "chunk" ? output.moduleIds : []));
    const notices = Array.from(new Set(files.flatMap((file) => libraryFolder(file) ?? [])), notice);
    this.emitFile({ type: "asset", fileName: "vendor/LICENSES.txt", source: notices.toSorted().join("\n\n") });
  },
};

// Each of our files is an entry, and its imports of the others are left alone, so that it stays where it is.
const ownFiles = readdirSync("dist", { recursive: true, encoding: "utf8" }).filter(
  (file) => file.endsWith(".js") && !/^(vendor|api\/gui\/browser)\//.test(file),
);

export default defineConfig({
  input: Object.fromEntries(ownFiles.map((file) => [file, join("dist", file)])),
  external: (id, importer) =>
    importer !== undefined &&
    !libraryFolder(importer) &&
    !libraryFolder(id) &&
    [".", "..", ...dependencies].some((name) => `${id}/`.startsWith(`${name}/`)),
  preserveEntrySignatures: "allow-extension",
  makeAbsoluteExternalsRelative: false,
  platform: "node",
  // The Kubernetes client does not declare that its generated models can be left out.
  treeshake: { moduleSideEffects: [{ test: /client-node\/dist\/gen\//, sideEffects: false }] },
  plugins: [licences],
  output: {
    dir: "dist",
    entryFileNames: "[name]",
    chunkFileNames: "vendor/[name].js",
    codeSplitting: {
      includeDependenciesRecursively: false,
      groups: [
        { debugName: "library", test: /node_modules/, name: (file) => manifest(libraryFolder(file) ?? ".").name },
      ],
    },
  },
});
