import type { Socket } from "node:net";
import type { XdsLimits } from "../limits.ts";

interface Connection {
  /** The outermost one: the TLS socket, once there is one. */
  socket: Socket;
  /** How many of its streams are authenticated. */
  vouchers: number;
  timer?: NodeJS.Timeout;
}

const peerOf = (socket: Socket) => `${socket.remoteAddress}:${socket.remotePort}`;

/** A listener's sockets, by peer as `call.getPeer()` names it. Given limits, it bounds those with no authenticated stream. */
export class Connections {
  /** Called when a peer has stopped answering, rather than closed its connection. */
  onSilence: (() => void) | undefined;
  readonly #limits: XdsLimits | undefined;
  readonly #all = new Map<string, Connection>();
  /** Oldest first, each with a count of itself and the streams that it has opened. */
  readonly #strangers = new Map<Connection, number>();
  #load = 0;

  constructor(limits: XdsLimits | undefined) {
    this.#limits = limits;
  }

  add(socket: Socket): void {
    const [peer, connection] = [peerOf(socket), { socket, vouchers: 0 }];
    // A peer can use a port twice only if it has given up the first connection, or reaches us by two addresses.
    this.drop(peer);
    this.#all.set(peer, connection);
    socket.prependListener("error", this.#failed);
    socket.on("close", () => {
      this.#acquit(connection);
      if (this.#all.get(peer) === connection) this.#all.delete(peer);
    });
    this.#suspect(connection);
  }

  secured(socket: Socket): void {
    const connection = this.#all.get(peerOf(socket));
    if (connection) connection.socket = socket.prependListener("error", this.#failed);
  }

  knocked(peer: string): void {
    const connection = this.#all.get(peer);
    if (connection?.vouchers === 0) this.#suspect(connection);
  }

  vouch(peer: string, until: AbortSignal): void {
    const connection = this.#all.get(peer);
    if (!connection) return;
    connection.vouchers++;
    this.#acquit(connection);
    until.addEventListener("abort", () => {
      if (--connection.vouchers === 0) this.#suspect(connection);
    });
  }

  drop(peer: string): void {
    this.#all.get(peer)?.socket.destroy();
  }

  dropAll(): void {
    for (const { socket } of this.#all.values()) socket.destroy();
  }

  readonly #failed = ({ code = "" }: NodeJS.ErrnoException) => {
    if (["ETIMEDOUT", "EHOSTUNREACH", "ENETUNREACH"].includes(code)) this.onSilence?.();
  };

  #suspect(connection: Connection): void {
    if (!this.#limits || connection.socket.destroyed) return;
    connection.timer ??= setTimeout(() => connection.socket.destroy(), this.#limits.authTimeoutMs).unref();
    this.#strangers.set(connection, (this.#strangers.get(connection) ?? 0) + 1);
    this.#load++;
    // The oldest go, not the newest: otherwise idle connections would lock every proxy out.
    for (const oldest of this.#strangers.keys()) {
      if (this.#load <= this.#limits.maxUnauthenticated) break;
      this.#acquit(oldest);
      oldest.socket.destroy();
    }
  }

  #acquit(connection: Connection): void {
    clearTimeout(connection.timer);
    connection.timer = undefined;
    this.#load -= this.#strangers.get(connection) ?? 0;
    this.#strangers.delete(connection);
  }
}
