import { errorText, type Finding } from "../model/diagnostic.ts";

const RETRY_MS = 2000;

/** Runs a job that writes to a store, one run at a time, and again after a failure. The job keeps what it has yet to do. */
export class Writer {
  readonly #job: () => Promise<void>;
  readonly #consequence: string;
  readonly #failed: (error: unknown) => void;
  #running: Promise<void> = Promise.resolve();
  #isQueued = false;
  #retry: NodeJS.Timeout | undefined;
  #fault: Finding | undefined;
  closed = false;

  /** `consequence` tells the user what waits while the job fails. */
  constructor(job: () => Promise<void>, consequence: string, failed: (error: unknown) => void) {
    this.#job = job;
    this.#consequence = consequence;
    this.#failed = failed;
  }

  findings(): Finding[] {
    return this.#fault ? [this.#fault] : [];
  }

  /** Resolves after a run that starts later than now, whether or not that succeeds. */
  schedule(): Promise<void> {
    if (!this.#isQueued) this.#running = this.#running.then(() => this.#run());
    this.#isQueued = true;
    return this.#running;
  }

  idle(): Promise<void> {
    return this.#running;
  }

  close(): Promise<void> {
    this.closed = true;
    clearTimeout(this.#retry);
    return this.#running;
  }

  async #run(): Promise<void> {
    this.#isQueued = false;
    try {
      await this.#job();
      this.#fault = undefined;
    } catch (error) {
      this.#fault = { severity: "error", code: "store-failed", message: `${this.#consequence}: ${errorText(error)}` };
      this.#failed(error);
      clearTimeout(this.#retry);
      if (!this.closed) this.#retry = setTimeout(() => void this.schedule(), RETRY_MS).unref();
    }
  }
}
