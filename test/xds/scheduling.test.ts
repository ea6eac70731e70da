import fc from "fast-check";
import { expect, onTestFinished, test, vi } from "vitest";
import { Holding, Roster } from "../../pkg/xds/holding.ts";
import { Outbox } from "../../pkg/xds/outbox.ts";
import { NackError, Waiters } from "../../pkg/xds/waiters.ts";

const range = (count: number) => Array.from({ length: count }, (_, index) => index);
const turn = () => new Promise(setImmediate);

/** A stream that has accepted everything up to `accepted`, and counts how often it is asked. */
const behind = (accepted: number) => ({
  id: "proxy",
  accepted,
  asked: 0,
  rejection: undefined,
  progress(revision: number) {
    this.asked++;
    return this.rejection ?? revision <= this.accepted;
  },
});

test("a stream's progress is put only to those who wait for that stream", async () => {
  const [waiters, slow, prompt] = [new Waiters(), behind(0), behind(99)];
  const done: number[] = [];
  for (const index of range(100))
    void waiters.wait(index + 1, [slow, prompt], undefined).then(() => done.push(index + 1));
  expect([slow.asked, prompt.asked]).toEqual([100, 100]);

  prompt.accepted = 100;
  for (const _ of range(3)) waiters.progressed(prompt);
  slow.accepted = 2;
  waiters.progressed(slow);
  await turn();
  expect([prompt.asked, done]).toEqual([101, [1, 2]]);
});

test("a waiter that gives up, or meets a rejection, is forgotten by every stream", async () => {
  const [waiters, stuck, rejecting, controller] = [new Waiters(), behind(0), behind(0), new AbortController()];
  const aborted = waiters.wait(1, [stuck], controller.signal);
  const rejected = waiters.wait(1, [stuck, rejecting], undefined);
  controller.abort(new Error("enough"));
  rejecting.rejection = { type: "clusters", names: ["a"], message: "no" };
  waiters.progressed(rejecting);
  await expect(aborted).rejects.toThrow("enough");
  await expect(rejected).rejects.toBeInstanceOf(NackError);
  waiters.progressed(stuck);
  expect(stuck.asked).toBe(2);
});

/** An outbox on a clock that only its streams move. Each turn of the loop gives how many were written to in it. */
function outboxOf(count: number, { bytes = 1, ms = 0, updating = () => false }) {
  let [now, written, prepared] = [0, 0, 0];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const outbox = new Outbox(updating);
  const prepare = () => ++prepared > 0;
  const write = () => {
    [now, written] = [now + ms, written + 1];
    return bytes;
  };
  for (const stream of range(count).map(() => ({ prepare, write }))) for (const _ of range(2)) outbox.add(stream);
  return {
    prepared: () => prepared,
    async turn(othersMs = 0) {
      [now, written] = [now + othersMs, 0];
      await turn();
      return written;
    },
  };
}

test("responses are made while a change is committed, and written together after it", async () => {
  let updating = true;
  const outbox = outboxOf(100, { updating: () => updating });
  expect([await outbox.turn(), await outbox.turn(), outbox.prepared()]).toEqual([0, 0, 100]);
  updating = false;
  expect([await outbox.turn(), await outbox.turn(), outbox.prepared()]).toEqual([100, 0, 100]);
});

test("a turn of the loop writes at most 6 MiB", async () => {
  const outbox = outboxOf(15, { bytes: 2 ** 20 });
  expect([await outbox.turn(), await outbox.turn(), await outbox.turn()]).toEqual([6, 6, 3]);
});

test("a slice is shorter the more the rest of the turn took, and no later change holds up one that has begun", async () => {
  let updating = false;
  const outbox = outboxOf(100, { ms: 1, updating: () => updating });
  expect(await outbox.turn()).toBe(30);
  updating = true;
  expect([await outbox.turn(25), await outbox.turn(500), await outbox.turn(), await outbox.turn()]).toEqual([
    15, 5, 30, 20,
  ]);
});

test("a roster behaves as a set, and leaves other rosters alone", () => {
  const moves = fc.array(fc.tuple(fc.nat(1), fc.nat(5), fc.boolean(), fc.boolean()), { maxLength: 60 });
  const property = fc.property(moves, (list) => {
    const holdings = range(6).map((index) => new Holding(String(index)));
    const pairs = (["dirty", "suspects"] as const).map((name) => [new Roster(name), new Set()] as const);
    for (const [which, index, adds, reads] of list) {
      const [[roster, set], holding] = [pairs[which], holdings[index]];
      if (adds) for (const each of [roster, set]) each.add(holding);
      else expect(roster.delete(holding)).toBe(set.delete(holding));
      if (reads) expect([roster.size, roster.list.length, new Set(roster.list)]).toEqual([set.size, set.size, set]);
    }
  });
  fc.assert(property, { seed: 1, numRuns: 300 });
});
