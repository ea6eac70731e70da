// Passes queries to the host's own resolvers, byte for byte and over the transport that they came by.
import { createSocket } from "node:dgram";
import { readFileSync } from "node:fs";
import { connect, isIP, isIPv6 } from "node:net";
import type { Transport } from "../../model/protocol.ts";
import { framed, messagesIn } from "./framing.ts";

export interface Resolver {
  readonly host: string;
  readonly port: number;
}

interface ResolverSettings {
  readonly resolvers: readonly Resolver[];
  /** In lower case, with no dot at the end. */
  readonly search: readonly string[];
}

const HEADER_BYTES = 12;
/** Each holds a socket. */
const EXCHANGES_AT_MOST = 256;
/** The last resolver has as long as a client gives us. The others must leave it time. */
const [TIMEOUT_MS, LAST_TIMEOUT_MS] = [1500, 5000];
/** SERVFAIL, NOTIMP and REFUSED, after which a C library asks its next resolver. */
const FAILURE_CODES = [2, 4, 5];

/** As a C library reads it: with no file, or no `nameserver` in it, the resolver is this host. */
export function readResolvConf(path: string): ResolverSettings {
  let content = "";
  try {
    content = readFileSync(path, "utf8");
  } catch {}
  const lines = content.split("\n").map((line) =>
    line
      .replace(/[#;].*/, "")
      .trim()
      .split(/\s+/),
  );
  const hosts = lines.flatMap(([key, host = ""]) => (key === "nameserver" && isIP(host) ? host : []));
  const domains = lines.findLast(([key]) => key === "search" || key === "domain")?.slice(1) ?? [];
  return {
    resolvers: (hosts.length > 0 ? hosts : ["127.0.0.1"]).map((host) => ({ host, port: 53 })),
    search: domains.map((domain) => domain.toLowerCase().replace(/\.$/, "")),
  };
}

const answers = (reply: Buffer, query: Buffer) =>
  reply.length >= HEADER_BYTES && reply.readUInt16BE() === query.readUInt16BE();

/** Sends a query, calls `done` with the reply or on failure, and returns what closes its socket. */
type Send = (query: Buffer, resolver: Resolver, done: (reply?: Buffer) => void) => () => void;

// Each query has a socket of its own, so that its source port is hard to guess. These use plain callbacks, since
// `events.on` and `AbortSignal.timeout` cost tens of megabytes under a stream of queries.
const SENDERS: Record<Transport, Send> = {
  UDP(query, { host, port }, done) {
    const socket = createSocket(isIPv6(host) ? "udp6" : "udp4").unref();
    socket.on("error", () => done()).on("connect", () => socket.send(query));
    socket.on("message", (reply) => answers(reply, query) && done(reply)).connect(port, host);
    return () => socket.close();
  },
  TCP(query, resolver, done) {
    const socket = connect(resolver).unref();
    socket.write(framed(query));
    messagesIn(socket)
      .next()
      .then(
        ({ value }) => done(value && answers(value, query) ? value : undefined),
        () => done(),
      );
    return () => socket.destroy();
  },
};

async function ask(query: Buffer, resolver: Resolver, transport: Transport, timeoutMs: number) {
  let done!: (reply?: Buffer) => void;
  const reply = new Promise<Buffer | undefined>((resolve) => (done = resolve));
  const [close, timer] = [SENDERS[transport](query, resolver, done), setTimeout(done, timeoutMs).unref()];
  return reply.finally(() => {
    clearTimeout(timer);
    close();
  });
}

export class Upstream {
  readonly #resolvers: () => readonly Resolver[];
  readonly #exchanges = new Map<string, Promise<Buffer | undefined>>();
  /** The resolver that last answered. It is asked first, so that one which is down does not delay every query. */
  #preferred: Resolver | undefined;

  constructor(resolvers: () => readonly Resolver[]) {
    this.#resolvers = resolvers;
  }

  /**
   * Nothing, if no resolver answers or too many queries are waiting. Equal queries share one exchange. That also ends
   * a loop: a query of ours that is sent back to us joins its own exchange, and is not passed on again.
   */
  async forward(query: Buffer, transport: Transport): Promise<Buffer | undefined> {
    const key = transport + query.toString("latin1", 2);
    if (!this.#exchanges.has(key) && this.#exchanges.size < EXCHANGES_AT_MOST)
      this.#exchanges.set(
        key,
        this.#exchange(query, transport).finally(() => this.#exchanges.delete(key)),
      );
    const reply = await this.#exchanges.get(key);
    return reply && Buffer.concat([query.subarray(0, 2), reply.subarray(2)]);
  }

  async #exchange(query: Buffer, transport: Transport): Promise<Buffer | undefined> {
    const isPreferred = ({ host, port }: Resolver) =>
      Number(host === this.#preferred?.host && port === this.#preferred.port);
    const resolvers = this.#resolvers().toSorted((a, b) => isPreferred(b) - isPreferred(a));
    let failure: Buffer | undefined;
    for (const resolver of resolvers) {
      const timeoutMs = resolver === resolvers.at(-1) ? LAST_TIMEOUT_MS : TIMEOUT_MS;
      const reply = await ask(query, resolver, transport, timeoutMs);
      failure = reply ?? failure;
      if (!reply || FAILURE_CODES.includes(reply[3]! & 15)) continue;
      this.#preferred = resolver;
      return reply;
    }
    return failure;
  }
}
