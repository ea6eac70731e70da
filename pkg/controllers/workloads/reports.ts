// The streams on which a proxy's health is reported: Envoy's own, and its agent's.
import { status } from "@grpc/grpc-js";
import type { SentNode } from "../../envoy/node.ts";
import { errorText, quoted } from "../../model/diagnostic.ts";
import type { Dataplane } from "../../model/kinds/dataplane.ts";
import { allowsNode, endCall, Refusal, type Call, type Grant, type Served } from "../../xds/access/gate.ts";
import type { Registrations, Reporter } from "./registrations.ts";

export interface ReportsHost {
  readonly registrations: Registrations;
  /** The proxy's Dataplane, if there is one that the credential may be. */
  dataplaneFor(grant: Grant, id: string): Dataplane | undefined;
  /** Returns what undoes it. */
  addReports(id: string, reports: Reports): () => void;
  reportsOf(id: string): Reports[];
}

/** One such stream. It may open before its Dataplane is registered, and counts only once that is one that its credential may be. */
export class Reports implements Served {
  id = "";
  reporter: Reporter | undefined;
  /** Called when the Dataplane or the proxy's records may have changed. */
  changed: () => void = () => {};
  readonly #call: Call;
  readonly #grant: Grant;
  readonly #host: ReportsHost;
  #failing: readonly string[] | undefined;
  #remove: (() => void) | undefined;
  #isOver = false;

  constructor(call: Call, grant: Grant, host: ReportsHost, serve: (reports: Reports) => (bytes: Buffer) => unknown) {
    this.#call = call;
    this.#grant = grant;
    this.#host = host;
    const receive = serve(this);
    call.on("data", (bytes: Buffer) => {
      // A client that asks without reading the answers would otherwise fill our memory.
      if (call.writableNeedDrain) return this.end(status.RESOURCE_EXHAUSTED, "the client stopped reading");
      if (!this.#isOver) new Promise((resolve) => resolve(receive(bytes))).catch((error: unknown) => this.#fail(error));
    });
    for (const event of ["end", "cancelled"]) call.on(event, () => this.#askOtherAgents());
    call.on("end", () => this.end(status.OK, ""));
    for (const event of ["cancelled", "close", "error"]) call.on(event, () => this.#close());
  }

  get dataplane(): Dataplane | undefined {
    return this.#host.dataplaneFor(this.#grant, this.id);
  }

  attach(node: Pick<SentNode, "slim" | "whole">, reporter: Reporter, changed: () => void): void {
    const { id = "" } = node.slim;
    if (!allowsNode(this.#grant, node))
      throw new Refusal(status.PERMISSION_DENIED, `the credential is not for the node ${quoted(id)}`);
    Object.assign(this, { id, reporter, changed });
    this.#remove = this.#host.addReports(id, this);
    changed();
  }

  send(message: Buffer): void {
    if (!this.#isOver) this.#call.write(message);
  }

  report(failing: readonly string[]): void {
    this.#failing = failing;
    this.#record(true);
  }

  /** Writes the last report again if it is gone. One that differs stays, since it may be from a newer stream elsewhere. */
  restore(): void {
    this.#record(false);
  }

  end(code: status, details: string): void {
    if (this.#isOver) return;
    this.#close();
    endCall(this.#call, code, details);
  }

  #record(isNews: boolean): void {
    const [{ id, reporter }, { registrations }, failing] = [this, this.#host, this.#failing];
    if (!reporter || !failing) return;
    const isRecorded = registrations.reported(id, reporter) !== undefined;
    const matters = failing.length > 0 || registrations.get(id)?.unreported?.[reporter] !== undefined;
    if ((isRecorded ? isNews : matters) && this.dataplane) registrations.report(id, reporter, failing);
  }

  /** An agent's last word would also keep out a twin that runs the same proxy. That one reconnects, and reports again. */
  #askOtherAgents(): void {
    if (this.#isOver || this.reporter !== "agent" || !this.#failing?.length || !this.dataplane) return;
    for (const other of this.#host.reportsOf(this.id))
      if (other !== this && other.reporter === "agent")
        other.end(status.UNAVAILABLE, "another agent ran this proxy too");
  }

  #fail(error: unknown): void {
    if (error instanceof Refusal) this.end(error.code, error.message);
    else this.end(status.INVALID_ARGUMENT, `the request is not valid: ${errorText(error)}`);
  }

  #close(): void {
    this.#isOver = true;
    this.#remove?.();
    this.#remove = undefined;
  }
}
