// Reads the Dataplane that a proxy carries in its node's metadata, and refuses what it may not register.
import { status } from "@grpc/grpc-js";
import { WORKLOAD_ANNOTATION } from "../../context/tables/identities.ts";
import { NODE_KEYS } from "../../envoy/bootstrap.ts";
import type { Node } from "../../envoy/types.ts";
import { errorText, hasErrors, joinedMessages, quoted } from "../../model/diagnostic.ts";
import { DATAPLANE, type Dataplane } from "../../model/kinds/dataplane.ts";
import { isKind } from "../../model/kinds/index.ts";
import { plainCopy } from "../../model/plain.ts";
import { fileDocuments } from "../../model/yaml.ts";
import { ownDiagnostics } from "../../sources/catalog.ts";
import { isObject } from "../../util/plain.ts";
import { OPEN, Refusal, type Grant } from "../../xds/access/gate.ts";
import { fallbackWorkload } from "./admission.ts";
import { keyOfProxy, type Registrations } from "./registrations.ts";

const BYTES_AT_MOST = 128 * 1024;

export const refusal = (code: status, fault: string): Refusal =>
  new Refusal(code, `cannot register the Dataplane: ${fault}`);

const invalid = (fault: string) => refusal(status.INVALID_ARGUMENT, fault);

function parsedText(text: unknown): Record<string, unknown> {
  const fix = "give one Dataplane in Universal form, as a string of YAML or JSON";
  if (typeof text !== "string") throw invalid(`${NODE_KEYS.dataplane} is not text; ${fix}`);
  const tooLarge = () => invalid(`it is larger than ${BYTES_AT_MOST / 1024} KiB; list fewer outbounds`);
  if (Buffer.byteLength(text) > BYTES_AT_MOST) throw tooLarge();
  let values: unknown[];
  try {
    values = text.startsWith('{"')
      ? [plainCopy(JSON.parse(text))]
      : fileDocuments(Buffer.from(text), "").map(({ value }) => value);
  } catch (error) {
    throw invalid(`${NODE_KEYS.dataplane}: ${errorText(error)}`);
  }
  const [document] = values;
  if (values.length !== 1 || !isObject(document) || document.type !== DATAPLANE.name)
    throw invalid(`type: is not Dataplane; ${fix}`);
  // YAML's aliases can make much of little.
  if (!text.startsWith('{"') && JSON.stringify(document).length > BYTES_AT_MOST) throw tooLarge();
  return document;
}

/** Nothing, if it carries none. Throws `Refusal` if it is invalid. */
export function carriedDataplane(
  { id = "", metadata }: Node,
  grant: Grant,
  registrations: Registrations,
): { document: object; dataplane: Dataplane } | undefined {
  const text = metadata?.[NODE_KEYS.dataplane];
  if (text === undefined || text === "") return undefined;
  const read = (document: object) => {
    const definition = registrations.read(document);
    const { key, resource, findings } = definition.parsed;
    if (hasErrors(findings) || !isKind(DATAPLANE, resource)) {
      const errors = ownDiagnostics(definition).filter(({ severity }) => severity === "error");
      throw invalid(joinedMessages(errors));
    }
    if (key !== keyOfProxy(id))
      throw invalid(`name: the node's id is ${quoted(id)}, not ${resource.mesh}.${resource.name}; make them the same`);
    return { document, dataplane: resource };
  };
  // They are the control plane's to set, and mean nothing on a Dataplane otherwise.
  const { annotations: _, ...document } = parsedText(text);
  const carried = read(document);
  const workload = grant === OPEN ? undefined : fallbackWorkload(grant, carried.dataplane);
  return workload === undefined ? carried : read({ ...document, annotations: { [WORKLOAD_ANNOTATION]: workload } });
}
