// A resolver of the test's own, and a client that shows a whole reply.
import type dgram from "node:dgram";
import { once } from "node:events";
import net from "node:net";
import dnsPacket from "dns-packet";
import { framed, messagesIn } from "../../pkg/agent/dns/framing.ts";

/** Too many for a datagram. */
export const MANY = Array.from({ length: 100 }, (_, index) => `198.51.100.${index + 1}`);
const RECORDS = { "outside.test": ["198.51.100.200"], "big.test": MANY };

/** It knows `outside.test` and `big.test`, and never answers a name that starts with `silent`. Attach it to sockets. */
export function outsideResolver() {
  const asked: string[] = [];
  function reply(message: Buffer, transport: string) {
    const { id, questions } = dnsPacket.decode(message);
    const [{ name, type }] = questions;
    asked.push(`${transport} ${name}`);
    if (name.startsWith("silent")) return undefined;
    const known = RECORDS[name.toLowerCase()];
    const answers = type === "A" && known ? known.map((data) => ({ name, type, ttl: 5, data })) : [];
    const isCut = transport === "UDP" && answers.length > 10;
    const flags = dnsPacket.RECURSION_AVAILABLE | (isCut ? dnsPacket.TRUNCATED_RESPONSE : 0) | (known ? 0 : 3);
    return dnsPacket.encode({ type: "response", id, flags, questions, answers: isCut ? answers.slice(0, 2) : answers });
  }
  const attach = (udp: dgram.Socket) =>
    udp.on("message", (message, { port, address }) => {
      const answer = reply(message, "UDP");
      if (answer) udp.send(answer, port, address);
    });
  async function converse(socket: net.Socket) {
    for await (const message of messagesIn(socket)) socket.write(framed(reply(message, "TCP")));
  }
  const tcp = net.createServer((socket) => void converse(socket).catch(() => {}));
  return { asked, attach, tcp };
}

export const query = (name: string, type = "A", id = 7) =>
  dnsPacket.encode({ type: "query", id, flags: dnsPacket.RECURSION_DESIRED, questions: [{ name, type }] });

/** Such as "NOERROR 240.1.2.3", with "TC" if it is truncated. */
export function summary(reply: Buffer) {
  const { rcode, flag_tc: isCut, answers } = dnsPacket.decode(reply);
  return [rcode, ...(isCut ? ["TC"] : []), ...answers.map(({ data }) => data)].join(" ");
}

export async function askOverUdp(socket: dgram.Socket, message: Buffer, port: number, host: string): Promise<Buffer> {
  socket.send(message, port, host);
  const [reply] = await once(socket, "message", { signal: AbortSignal.timeout(20_000) });
  return reply;
}

/** Sends them all at once, and ends its side. */
export async function askOverTcp(socket: net.Socket, ...messages: Buffer[]): Promise<Buffer[]> {
  const replies = [];
  for await (const reply of messagesIn(socket.end(Buffer.concat(messages.map(framed))))) replies.push(reply);
  return replies;
}
