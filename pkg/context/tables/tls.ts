import { EVERY_INBOUND, HEALTH } from "../../model/kinds/health.ts";
import { TLS_READY } from "../../model/kinds/identity.ts";
import { resourceOf, type Reader } from "../state.ts";
import type { Endpoint, PortDefinition, ServiceTls } from "../types.ts";
import { socketKey } from "./identities.ts";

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
  for (const { source, port } of transport === "TCP" ? endpoints : []) {
    const [kind, , name = ""] = source.split("/");
    if (kind === "ExternalService") continue;
    const identity = kind === "Dataplane" ? reader.get("identities", name) : undefined;
    const inbound = identity?.inbounds[socketKey({ port, transport })];
    if (inbound && !identity?.fault) identities.add(inbound.spiffeId);
    if (inbound?.mode === "strict") strict = true;
    else if (
      !inbound ||
      (resourceOf(reader, TLS_READY, name)?.spec.identity !== identity?.fingerprint && !isDown(name))
    )
      allReady = false;
  }
  // An endpoint that takes nothing else must never be sent plaintext, whatever the others can do.
  return identities.size > 0 || strict
    ? { ready: strict || allReady, strict, identities: [...identities].toSorted() }
    : undefined;
}
