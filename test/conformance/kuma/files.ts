// Finding Kuma's cases, and reading their inputs with the product's parser.
import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { load } from "js-yaml";
import { fieldName } from "../../../pkg/model/diagnostic.ts";
import { parsedDocument } from "../../../pkg/model/parse.ts";
import { fileDocuments } from "../../../pkg/model/yaml.ts";
import { MeshStore } from "../../../pkg/sources/mesh-store.ts";

export const { registry } = new MeshStore();

export const pluginFor = (kind: string) => registry.plugins.find((plugin) => plugin.kind.name === kind);

export const documentsIn = (file: string): any[] => fileDocuments(readFileSync(file), file).map(({ value }) => value);

export function yamlIn(file: string): any {
  const text = readFileSync(file, "utf8");
  return text.trim() === "" ? undefined : load(text);
}

export const filesUnder = (dir: string): string[] =>
  existsSync(dir) ? readdirSync(dir, { recursive: true, encoding: "utf8" }).toSorted() : [];

/** The stems of a set's cases, such as `services/01`. */
export function caseNames(dir: string): string[] {
  return [...new Set(filesUnder(dir).flatMap((file) => /^(.*)\.(?:input|policies)\.yaml$/.exec(file)?.[1] ?? []))];
}

/** Each finding has its `field`, as a user would be told it. */
export function parsed(document) {
  const { resource, findings, specPath } = parsedDocument(structuredClone(document), registry.kinds);
  return {
    resource,
    findings: findings.map((finding) => {
      const path = [...(finding.inDocument ? [] : specPath), ...(finding.path ?? [])];
      return { ...finding, path, field: fieldName(path) };
    }),
  };
}

/** Kuma drops the fields that it does not know. The `schemas` set shows that those are the ones that we do not know. */
export function parsedLeniently(document) {
  const copy = structuredClone(document);
  for (const { code, path } of parsed(document).findings)
    if (code === "unknown-field") delete path.slice(0, -1).reduce((value, key) => value[key], copy)[path.at(-1)];
  return parsed(copy);
}

export const described = (findings): string =>
  [...new Set(findings.map(({ field, message }) => (field ? `${field}: ${message}` : message)))].join("\n    ");

function stamped(document, stamp: string) {
  if (document.type === "Mesh") return document;
  assert.match(stamp, /^(zone-(uni|k8s)|(uni|k8s)-zone)$/, `${stamp} is not a known stamp`);
  const onKubernetes = stamp.includes("k8s");
  const labels = {
    "kuma.io/origin": "zone",
    "kuma.io/display-name": document.name,
    "kuma.io/zone": onKubernetes ? "zone-k8s" : "zone-uni",
    ...(onKubernetes && { "k8s.kuma.io/namespace": "ns-k8s", "kuma.io/mesh": document.mesh ?? "default" }),
    ...document.labels,
  };
  return { ...document, labels, name: onKubernetes ? `${document.name}.ns-k8s` : document.name };
}

/** A case's documents with what is expected of them: once, or once for each stamp. */
export function variants(stem: string): { documents: any[]; expected: any }[] {
  const documents = ["dataplane", "mes", "policies", "input"]
    .map((part) => `${stem}.${part}.yaml`)
    .filter((file) => existsSync(file))
    .flatMap(documentsIn);
  const stamps = filesUnder(stem).flatMap((file) => /^(.*)\.golden\.yaml$/.exec(file)?.[1] ?? []);
  if (stamps.length === 0) return [{ documents, expected: yamlIn(`${stem}.golden.yaml`) }];
  return stamps.map((stamp) => ({
    documents: documents.map((document) => stamped(document, stamp)),
    expected: yamlIn(join(stem, `${stamp}.golden.yaml`)),
  }));
}
