import type { Socket } from "node:net";

const SOCKETS_A_TURN = 32;

/**
 * Hands on new sockets once they have sent something, a few in each turn of the event loop. Otherwise a crowd that
 * connects first and speaks afterwards would have all its handshakes and first requests read in one turn.
 */
export class Arrivals {
  readonly #serve: (socket: Socket) => void;
  readonly #silent = new Set<Socket>();
  readonly #ready: Socket[] = [];

  constructor(serve: (socket: Socket) => void) {
    this.#serve = serve;
  }

  add(socket: Socket): void {
    const forget = () => this.#silent.delete(socket);
    this.#silent.add(socket.once("close", forget));
    socket.once("data", (bytes: Buffer) => {
      socket.off("close", forget).pause().unshift(bytes);
      if (forget() && this.#ready.push(socket) === 1) setImmediate(this.#serveSome);
    });
  }

  dropAll(): void {
    for (const socket of [...this.#silent, ...this.#ready.splice(0)]) socket.destroy();
  }

  readonly #serveSome = () => {
    for (const socket of this.#ready.splice(0, SOCKETS_A_TURN)) if (socket.writable) this.#serve(socket);
    if (this.#ready.length > 0) setImmediate(this.#serveSome);
  };
}
