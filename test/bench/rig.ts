// A server with the load generator's proxies connected to it, and the timing of changes between the two.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import type { Mesh, Resource } from "./meshes.ts";
import { flags } from "./options.ts";
import {
  saveHeap,
  saveProfile,
  startImitator,
  startLoad,
  startMeshloom,
  WORK,
  type Child,
  type Imitator,
} from "./processes.ts";
import { checkHoldings } from "./reference.ts";
import { printRow, type Sample } from "./report.ts";
import type { Step } from "./steps.ts";

/** In `mixed`, half of the proxies use each. */
export type Mode = "delta" | "sotw" | "mixed";

export interface RigOptions {
  /** For `createControlPlane`. */
  options?: object;
  /** With it, proxies connect by TLS, each with its own token. */
  tls?: { certFile: string; keyFile: string };
  /** How many of the mesh's proxies connect, if not all. */
  connected?: number;
}

const keyOf = ({ type, name }: Resource) => `${type}/${name}`;

export class Rig {
  /** The resources that differ from the mesh's. */
  edits = new Map<string, Resource>();
  /** By step: what it changed in the proxies. Meshloom's rig fills it in, once it has imitators to read it. */
  recordings: Map<string, object> | undefined;
  loaded!: Sample;
  cold!: Sample;
  /** How the proxies connect. */
  private access: { proxies: Mesh["proxies"]; ca?: string } = { proxies: [] };
  readonly load = startLoad();

  constructor(
    readonly name: "meshloom" | Imitator,
    readonly mode: Mode,
    readonly mesh: Mesh,
    public server: Child,
    readonly settings: RigOptions,
  ) {}

  /** Starts Meshloom, and connects the proxies. */
  static async start(mode: Mode, mesh: Mesh, settings: RigOptions = {}): Promise<Rig> {
    const { options, tls, connected } = settings;
    const { server, address, loaded } = await startMeshloom(mesh, {
      ...options,
      ...(tls && { tls, requireTokens: true }),
    });
    const rig = Object.assign(new Rig("meshloom", mode, mesh, server, settings), { loaded });
    const proxies = mesh.proxies.slice(0, connected);
    await saveProfile(server, `${mesh.name} load`);
    rig.access = { proxies };
    if (tls) rig.access = { ca: readFileSync(tls.certFile, "utf8"), ...(await server.ask("tokens", { proxies })) };
    await rig.connect(address);
    await saveProfile(server, `${mesh.name} ${proxies.length} connect ${mode}`);
    return rig;
  }

  /** Returns a way to start other servers with what the proxies hold now. Those can then repeat this rig's later steps. */
  async imitation(): Promise<(name: Imitator) => Promise<Rig>> {
    const [path, edits] = [join(WORK, "holdings.json"), [...this.edits]];
    await this.load.ask("holdings", { path });
    const recordings = (this.recordings ??= new Map());
    return async (name) => {
      const rig = new Rig(name, this.mode, this.mesh, startImitator(name), this.settings);
      Object.assign(rig, { edits: new Map(edits), recordings, access: this.access });
      const { address } = await rig.server.ask("start", { mode: this.mode, path, tls: this.settings.tls });
      await rig.connect(address);
      return rig;
    };
  }

  private async connect(address: string): Promise<void> {
    await this.load.ask("usage");
    this.cold = await this.watched(async () => {
      const settings = { ...this.access, address, mode: this.mode, calls: this.mesh.calls };
      const { started } = await this.load.ask("connect", settings);
      // A proxy can look configured while something is still to come.
      await this.quiet();
      return (await this.load.ask("lastChange")).at - started;
    });
  }

  /** Replaces Meshloom with a new process, to which the proxies reconnect with all that they hold. */
  async restart(): Promise<Sample> {
    await this.load.ask("disconnect");
    await this.server.stop();
    const { server, address } = await startMeshloom(this.mesh);
    this.server = server;
    await saveProfile(server, `${this.mesh.name} load`);
    const sample = await this.watched(async () => {
      const { started, at } = await this.load.ask("resume", { address });
      return at - started;
    });
    await saveProfile(server, `${this.mesh.name} reconnect`);
    return sample;
  }

  async check(): Promise<void> {
    await this.quiet();
    if (!flags["skip-check"]) await checkHoldings(this.load, this.mesh, [...this.edits.values()]);
  }

  async stop(): Promise<void> {
    if (this.name === "meshloom") await saveHeap(this.server, `${this.mesh.name} ${this.mode}`);
    await this.load.stop();
    await this.server.stop();
  }

  async finish(): Promise<void> {
    await this.check();
    await this.stop();
  }

  /** Prints a measure's row, and saves the profile of the server's work since the last. */
  async report(measure: string, sample: Sample): Promise<Sample> {
    printRow(measure, this.name, this.mode, sample);
    if (this.name === "meshloom" && sample !== this.cold) await saveProfile(this.server, `${measure} ${this.mode}`);
    return sample;
  }

  /** Waits until the server has dealt with the last ACKs. */
  async quiet(): Promise<void> {
    for (let before = -Infinity, tries = 0; tries < 3000; tries++) {
      const { cpuMs } = await this.server.ask("usage");
      if (cpuMs - before < 3) return;
      before = cpuMs;
      await sleep(20);
    }
    throw new Error(`${this.name} stays busy`);
  }

  async sampled(run: () => Promise<number[]>): Promise<Sample> {
    const cpu = async () => [(await this.server.ask("usage")).cpuMs, (await this.load.ask("usage")).cpuMs];
    const [serverBefore, loadBefore] = await cpu();
    const times = await run();
    await this.quiet();
    const [server, load] = await cpu();
    return {
      times,
      turns: [],
      cpus: [(server - serverBefore) / times.length],
      loadCpuMs: (load - loadBefore) / times.length,
    };
  }

  /** One run, on a server that has nothing else to do, with the longest turn of its event loop if it has one. */
  private async watched(run: () => Promise<number>): Promise<Sample> {
    await this.quiet();
    const hasLoop = this.name === "meshloom" || this.name === "floor";
    if (hasLoop) await this.server.ask("watchLoop");
    const sample = await this.sampled(async () => [await run()]);
    return hasLoop ? { ...sample, turns: [(await this.server.ask("longestTurn")).turnMs] } : sample;
  }

  noteEdits(resources: Resource[]): void {
    for (const resource of resources) this.edits.set(keyOf(resource), resource);
  }

  /** Deletes resources that steps have added. */
  async remove(resources: Resource[]): Promise<void> {
    await this.server.ask("burst", { changes: [{ remove: resources }] });
    for (const resource of resources) this.edits.delete(keyOf(resource));
    await this.quiet();
  }

  /** From the change to the last proxy's receipt. `change` returns when it was made. */
  async timed(step: Step, change = () => this.server.ask("apply", { step: step.name, resources: step.apply })) {
    await this.load.ask("expect", { marker: step.marker.toString("base64"), receipts: step.receipts });
    const made = await change();
    const received = await this.load.ask("wait");
    this.noteEdits(step.apply);
    return received.at - made.at;
  }

  /** Gives an imitator what Meshloom sent for the steps, so that it has them ready. */
  private async prepare(steps: Step[]): Promise<void> {
    if (this.name === "meshloom") return;
    for (const { name } of steps)
      await this.server.ask("prepare", { step: name, recording: this.recordings!.get(name) });
  }

  private async record({ name }: Step): Promise<void> {
    if (this.name === "meshloom") this.recordings?.set(name, (await this.load.ask("changes")).recording);
  }

  /** One step, on a server that has nothing else to do. */
  async fromRest(step: Step): Promise<Sample> {
    await this.prepare([step]);
    const sample = await this.watched(() => this.timed(step));
    await this.record(step);
    return sample;
  }

  /** Runs the steps one after another. With `record`, imitators can repeat them. */
  async series(steps: Step[], { record = false } = {}): Promise<Sample> {
    await this.prepare(steps);
    return this.sampled(async () => {
      const times: number[] = [];
      for (const step of steps) {
        times.push(await this.timed(step));
        if (record) await this.record(step);
      }
      return times;
    });
  }
}
