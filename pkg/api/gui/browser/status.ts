// The line that says how current the page is. A clock drives it too, since an answer that never comes must show.
import { number, show } from "./dom.ts";

/** The control plane keeps an answer for a second, the page waits a second, and the rest is for the network. */
const LIVE_MS = 3000;
const TICK_MS = 250;

/** The answer that is on the page. `asOf` is by `Date.now()`, which also runs while the computer sleeps. */
interface Answer {
  revision: number;
  isBehind: boolean;
  asOf: number;
}

let answer: Answer | undefined;
let failure: string | undefined;

function status(): [state: string, text: string] {
  if (!answer) return failure ? ["away", failure] : ["loading", "Loading"];
  const age = Date.now() - answer.asOf;
  const shown = `revision ${answer.revision}`;
  if (!failure && !answer.isBehind && age <= LIVE_MS) return ["live", `Live · ${shown}`];
  const text = `${failure ?? "Updating"} · ${shown}, from ${number(Math.ceil(age / 1000))} s ago`;
  return [failure ? "away" : "stale", text];
}

export function showStatus(): void {
  const [state, text] = status();
  document.body.dataset["status"] = state;
  show("status", text);
}

/** With no answer, the page has nothing to show yet. */
export function noteAnswer(latest?: Answer): void {
  [answer, failure] = [latest, undefined];
  showStatus();
}

export function noteFailure(text: string): void {
  failure = text;
  showStatus();
}

setInterval(showStatus, TICK_MS);
