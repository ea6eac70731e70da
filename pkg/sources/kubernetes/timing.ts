export const TIMING = {
  /** The server is asked to end a watch after this long, so one that is silent for longer is dead. */
  watchMs: 30_000,
  /** How long the server may take to answer. */
  requestMs: 15_000,
  firstRetryMs: 200,
  lastRetryMs: 5000,
  /** In place of that, for an urgent collection. */
  urgentRetryMs: 1000,
  /** Changes that follow another this closely become one revision. */
  foldMs: 25,
  /** Policies and routes are checked this often at most, and 20 statuses are written in that time at most. */
  statusMs: 1000,
  /** A status that was refused, or did not stay as written, is tried again this often. */
  statusRetryMs: 60_000,
  leaseMs: 15_000,
  renewMs: 2000,
};

export type Timing = Readonly<typeof TIMING>;
