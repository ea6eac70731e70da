// Decides what one query gets: the mesh's answer, or the host's resolvers'.
import dnsPacket, { type Answer, type DecodedPacket } from "dns-packet";
import type { Transport } from "../../model/protocol.ts";
import type { NameTable } from "./names.ts";
import type { Upstream } from "./upstream.ts";

const TTL_SECONDS = 30;
const SERVFAIL = 2;
const OPCODE_BITS = 0x7800;
const PENDING_AT_MOST = 1024;
const MESH_DOMAINS = /\.mesh(\.local)?$/;

export type Respond = (message: Buffer, transport: Transport) => Promise<Buffer | undefined>;

function decoded(message: Buffer): DecodedPacket | undefined {
  try {
    return dnsPacket.decode(message);
  } catch {
    return undefined;
  }
}

function replyTo({ id, flags = 0, questions }: DecodedPacket, ownFlags: number, answers: Answer[] = []): Buffer {
  const echoed = flags & (OPCODE_BITS | dnsPacket.RECURSION_DESIRED);
  const all = echoed | dnsPacket.RECURSION_AVAILABLE | ownFlags;
  return dnsPacket.encode({ type: "response", id, flags: all, questions, answers });
}

/**
 * A client may try a name with each search domain first. Answering that too keeps the mesh's names working when the
 * resolvers are down. A name of one label is left out, since with a domain it is likely to be a real host's.
 */
function spellingsOf(name: string, search: readonly string[]): string[] {
  const bare = search.flatMap((domain) => (name.endsWith(`.${domain}`) ? name.slice(0, -domain.length - 1) : []));
  return [name, ...bare.filter((each) => each.includes("."))];
}

/** The function resolves with nothing for what is not a query. */
export function createResponder(table: NameTable, upstream: Upstream, search: () => readonly string[]): Respond {
  async function answer(query: DecodedPacket, message: Buffer, transport: Transport): Promise<Buffer | undefined> {
    const [question, another] = query.questions ?? [];
    if (!question || another || question.class !== "IN" || query.flags! & OPCODE_BITS)
      return upstream.forward(message, transport);
    const { name, type } = question;
    const address = await table.lookUp(spellingsOf(name.toLowerCase(), search()));
    // A failure is not cached, as the resolvers' "no such name" would be.
    if (address === "pending" || (!table.isLoaded && MESH_DOMAINS.test(name.toLowerCase()))) return undefined;
    if (address === undefined) return upstream.forward(message, transport);
    // Other types get no record but no error either, since musl fails a whole lookup if AAAA has "no such name".
    const records = type === "A" ? [{ name, type, ttl: TTL_SECONDS, data: address }] : [];
    return replyTo(query, dnsPacket.AUTHORITATIVE_ANSWER, records);
  }

  let pending = 0;
  return async (message, transport) => {
    const query = decoded(message);
    if (query?.type !== "query") return undefined;
    if (pending >= PENDING_AT_MOST) return replyTo(query, SERVFAIL);
    pending++;
    return (await answer(query, message, transport).finally(() => pending--)) ?? replyTo(query, SERVFAIL);
  };
}
