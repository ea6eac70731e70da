import { DATAPLANE } from "../../model/kinds/dataplane.ts";
import { EVERY_INBOUND, HEALTH } from "../../model/kinds/health.ts";
import { TLS_READY } from "../../model/kinds/identity.ts";
import { LABELS } from "../../model/resource.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint, PortDefinition, ServiceTls } from "../types.ts";
import { serviceSpiffeId, socketKey } from "./identities.ts";
import { isListedOnly } from "./kubernetes.ts";

/**
 * A new Pod is ready only once its sidecar is, so only the Pods that were running when mutual TLS came on are waited
 * for. They share one record, so that Pods come and go with no write.
 */
export const PODS_TLS_RECORD = { name: "_pods", identity: "" };

/** The record that says that the Dataplane's proxy is ready for TLS, given its identity's fingerprint. */
export const tlsRecordOf = (reader: Reader, name: string, identity: string): typeof PODS_TLS_RECORD =>
  resourceOf(reader, DATAPLANE, name)?.spec.pod ? PODS_TLS_RECORD : { name, identity };

export function isTlsReady(reader: Reader, name: string): boolean {
  const fingerprint = reader.get("identities", name)?.fingerprint;
  const record = fingerprint === undefined ? undefined : tlsRecordOf(reader, name, fingerprint);
  return record !== undefined && resourceOf(reader, TLS_READY, record.name)?.spec.identity === record.identity;
}

/** The one place where it is decided whether callers use mutual TLS. Nothing, if no endpoint has an identity. */
export function serviceTls(
  reader: Reader,
  { transport }: PortDefinition,
  endpoints: readonly Endpoint[],
): ServiceTls | undefined {
  const identities = new Set<string>();
  // An instance that is still starting gets no traffic, and must not send the others' callers back to plaintext.
  const isDown = (name: string) => resourceOf(reader, HEALTH, name)?.spec.failing.includes(EVERY_INBOUND);
  let [strict, allReady] = [false, true];
  for (const endpoint of transport === "TCP" ? endpoints : []) {
    const [kind, , name = ""] = endpoint.source.split("/");
    // These are called in plaintext, beside the others.
    if (kind === "ExternalService" || isListedOnly(endpoint)) continue;
    const identity = kind === "Dataplane" ? reader.get("identities", name) : undefined;
    const inbound = identity?.inbounds[socketKey({ port: endpoint.port, transport })];
    // Several Services may share a Pod's socket, and each has an identity of its own there.
    const own = serviceSpiffeId(reader.mesh, endpoint.tags[LABELS.service] ?? "");
    if (inbound && !identity?.fault) identities.add(identity?.uris.includes(own) ? own : inbound.spiffeId);
    if (inbound?.mode === "strict") strict = true;
    else if (!inbound || (!isTlsReady(reader, name) && !isDown(name))) allReady = false;
  }
  // An endpoint that takes nothing else must never be sent plaintext, whatever the others can do.
  return identities.size > 0 || strict
    ? { ready: strict || allReady, strict, identities: [...identities].toSorted() }
    : undefined;
}
