import type { EncodedResource } from "../../envoy/resource.ts";
import { Layer, sameVersion } from "../layer.ts";

interface Revisions {
  /** The first and the last revision of a change. */
  readonly from: number;
  readonly to: number;
}

interface Transfer extends Revisions {
  /** It has all the resources, and not only those that changed. */
  readonly everything: boolean;
}

/**
 * Where a client stands with all the resources of a type that have no state of their own: the layer that it has
 * accepted, and the one that it was last sent. A change moves these two pointers, however many resources it has.
 */
export class Baseline {
  accepted: Layer;
  sent: Layer;
  /** Set while the desired layer has something that is yet to be sent. */
  due: Transfer | undefined;
  /** Set while the response that led from `accepted` to `sent` is unanswered. */
  inFlight: (Transfer & { readonly sequence: number }) | undefined;

  constructor(held: Layer) {
    this.accepted = this.sent = held;
  }

  /** For a client that has nothing yet. */
  static empty(): Baseline {
    const baseline = new Baseline(Layer.EMPTY);
    baseline.resend(0);
    return baseline;
  }

  isDue(name: string, desired: Layer): boolean {
    const resource = this.due && desired.get(name);
    return resource !== undefined && (this.due?.everything || !sameVersion(resource, this.sent.get(name)));
  }

  isInFlight(name: string): boolean {
    const resource = this.inFlight && this.sent.get(name);
    return resource !== undefined && (this.inFlight?.everything || !sameVersion(resource, this.accepted.get(name)));
  }

  dueNames(desired: Layer): readonly string[] {
    return this.due?.everything ? desired.keys() : desired.changedSince(this.sent);
  }

  inFlightNames(): readonly string[] {
    return this.inFlight?.everything ? this.sent.keys() : this.sent.changedSince(this.accepted);
  }

  /** Whether by the baseline the client has accepted this version, or has none and should have none. */
  says(name: string, resource: EncodedResource | undefined, desired: Layer): boolean {
    if (resource && (this.due?.everything || this.inFlight?.everything)) return false;
    return [desired, this.sent, this.accepted].every((layer) => sameVersion(layer.get(name), resource));
  }

  /** Follows a new desired layer. With no revisions, it differs only in resources that have states of their own. */
  follow(desired: Layer, change: Revisions | undefined): void {
    if (change) this.#schedule(change, false);
    else if (!this.due) this.dispatch(desired, undefined);
  }

  resend(revision: number): void {
    this.#schedule({ from: revision, to: revision }, true);
  }

  /** Records that nothing is due any more, either because of this response or because states have taken over. */
  dispatch(desired: Layer, response: { sequence: number; to: number } | undefined): void {
    const { due } = this;
    if (due && response)
      this.inFlight = { from: due.from, to: response.to, everything: due.everything, sequence: response.sequence };
    this.due = undefined;
    this.sent = desired;
    if (!this.inFlight) this.accepted = desired;
  }

  /** Records that nothing is in flight any more. */
  land(): void {
    this.inFlight = undefined;
    this.accepted = this.sent;
  }

  #schedule({ from, to }: Revisions, everything: boolean): void {
    const { due = { from, to, everything } } = this;
    this.due = { from: Math.min(due.from, from), to: Math.max(due.to, to), everything: due.everything || everything };
  }
}
