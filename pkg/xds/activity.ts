import { perType } from "../envoy/types.ts";

/** Running totals over all streams. Plain numbers, since they are counted on every push. */
export class Activity {
  streamsOpened = 0;
  readonly pushes = perType(() => 0);
  readonly pushedBytes = perType(() => 0);
  readonly acks = perType(() => 0);
  readonly nacks = perType(() => 0);
  /** Called when a stream has accepted a change, with the time since that was made. */
  onAccepted: ((ms: number) => void) | undefined;
}
