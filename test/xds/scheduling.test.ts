import { PassThrough } from "node:stream";
import { expect, onTestFinished, test, vi } from "vitest";
import { Engine } from "../../pkg/control-plane/engine.ts";
import { Arrivals } from "../../pkg/xds/access/arrivals.ts";
import { PushQueue } from "../../pkg/xds/push-queue.ts";
import { NackError, Waiters } from "../../pkg/xds/waiters.ts";
import { caller } from "../support/resources.ts";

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

/** A queue on a clock that only its streams move. Each turn of the loop gives how many were written to in it. */
function queueOf(count: number, { bytes = 1, ms = 0, updating = () => false, reading = true }) {
  let [now, written] = [0, 0];
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const queue = new PushQueue(updating);
  const unread: (() => void)[] = [];
  const flush = () => {
    [now, written] = [now + ms, written + 1];
    return bytes;
  };
  const whenWritten = (callback) => (reading ? callback() : unread.push(callback));
  for (const stream of range(count).map(() => ({ flush, whenWritten }))) for (const _ of range(2)) queue.add(stream);
  return {
    unread,
    async turn(othersMs = 0) {
      [now, written] = [now + othersMs, 0];
      await turn();
      return written;
    },
  };
}

test("nothing is written while a change is being published, and all of it after", async () => {
  let updating = true;
  const queue = queueOf(100, { updating: () => updating });
  expect([await queue.turn(), await queue.turn()]).toEqual([0, 0]);
  updating = false;
  expect([await queue.turn(), await queue.turn()]).toEqual([100, 0]);
});

test("a turn of the loop writes at most 6 MiB", async () => {
  const queue = queueOf(15, { bytes: 2 ** 20 });
  expect([await queue.turn(), await queue.turn(), await queue.turn()]).toEqual([6, 6, 3]);
});

test("large responses are written only so far ahead of their readers, and readers that stop do not hold up the rest", async () => {
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => void vi.useRealTimers());
  const queue = queueOf(30, { bytes: 2 ** 20, reading: false });
  expect([await queue.turn(), await queue.turn(), await queue.turn(), await queue.turn()]).toEqual([6, 6, 6, 0]);
  for (const read of queue.unread.splice(0, 6)) read();
  expect([await queue.turn(), await queue.turn()]).toEqual([6, 0]);
  vi.runOnlyPendingTimers();
  expect(await queue.turn()).toBe(6);
});

test("a slice is shorter the more the rest of the turn took, and no later change holds up one that has begun", async () => {
  let updating = false;
  const queue = queueOf(140, { ms: 1, updating: () => updating });
  expect(await queue.turn()).toBe(50);
  updating = true;
  expect([await queue.turn(65), await queue.turn(500), await queue.turn(), await queue.turn()]).toEqual([
    15, 5, 50, 20,
  ]);
});

test("sockets that all speak at once are served a few in each turn, with what they sent, and silent ones are not", async () => {
  const served: string[] = [];
  const arrivals = new Arrivals((socket) => served.push(String(socket.read())));
  const [silent, ...sockets] = range(101).map(() => new PassThrough());
  for (const socket of [silent, ...sockets]) arrivals.add(socket);
  await turn();
  for (const [index, socket] of sockets.entries()) socket.write(String(index));
  const counts: number[] = [];
  while (served.length < 100) counts.push(await turn().then(() => served.length));
  expect([counts, served]).toEqual([[32, 64, 96, 100], range(100).map(String)]);
  arrivals.dropAll();
  expect([silent.destroyed, sockets[0].destroyed]).toEqual([true, false]);
});

test("proxies that connect one after another are started together, but no change waits for more of them", async () => {
  const clock = vi.spyOn(performance, "now").mockReturnValue(0);
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout"] });
  onTestFinished(() => {
    clock.mockRestore();
    vi.useRealTimers();
  });
  const engine = new Engine();
  await engine.apply(range(60).map((index) => caller(`web-${index}`, {})));
  let opened = 0;
  async function connect(count: number) {
    for (const _ of range(count)) {
      engine.generator.open(`default.web-${opened++}`, { kind: "envoy" });
      for (const _ of range(3)) await turn();
    }
    return engine.generator.updates;
  }
  expect([await connect(1), await connect(49), await connect(1), await connect(2)]).toEqual([1, 1, 51, 51]);
  await engine.apply([caller("other", {})]);
  expect(engine.generator.updates).toBe(53);
  await connect(1);
  vi.advanceTimersByTime(20);
  await engine.close();
  expect(engine.generator.updates).toBe(54);
});
