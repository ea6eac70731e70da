// A server with the load generator's proxies connected to it, and the timing of changes between the two.
import { setTimeout as sleep } from "node:timers/promises";
import type { Mesh, Resource } from "./meshes.ts";
import { flags } from "./options.ts";
import {
  saveHeap,
  saveProfile,
  startImitator,
  startLoad,
  startMeshloom,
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
  /** The server's certificate. With it, proxies connect by TLS, each with its own token. */
  ca?: string;
  /** How many of the mesh's proxies connect, if not all. */
  connected?: number;
}

const keyOf = ({ type, name }: Resource) => `${type}/${name}`;

export class Rig {
  /** The resources that differ from the mesh's. */
  edits = new Map<string, Resource>();
  /** By step: what it changed in the proxies. Meshloom's rig fills it in, once it has imitators to read it. */
  recordings: Map<string, object> | undefined;
  loadMs = 0;
  cold!: Sample;
  readonly load = startLoad();

  constructor(
    readonly name: "meshloom" | Imitator,
    readonly mode: Mode,
    readonly mesh: Mesh,
    readonly server: Child,
  ) {}

  /** Starts Meshloom, and connects the proxies. */
  static async start(mode: Mode, mesh: Mesh, { options, ca, connected }: RigOptions = {}): Promise<Rig> {
    const { server, address, loadMs } = await startMeshloom(mesh, options);
    const rig = Object.assign(new Rig("meshloom", mode, mesh, server), { loadMs });
    const proxies = mesh.proxies.slice(0, connected);
    await saveProfile(server, `${mesh.name} load`);
    await rig.connect({ address, proxies, ...(ca && { ca, ...(await server.ask("tokens", { proxies })) }) });
    await saveProfile(server, `${mesh.name} ${proxies.length} connect ${mode}`);
    return rig;
  }

  /** Returns a way to start other servers with what the proxies hold now. Those can then repeat this rig's later steps. */
  async imitation(): Promise<(name: Imitator) => Promise<Rig>> {
    const [{ recording }, edits] = [await this.load.ask("holdings"), [...this.edits]];
    const recordings = (this.recordings ??= new Map());
    return async (name) => {
      const server = startImitator(name);
      const rig = Object.assign(new Rig(name, this.mode, this.mesh, server), { edits: new Map(edits), recordings });
      const { address } = await server.ask("start", { mode: this.mode, recording });
      await rig.connect({ address, proxies: this.mesh.proxies });
      return rig;
    };
  }

  async connect(settings: object): Promise<void> {
    await this.load.ask("usage");
    await this.quiet();
    this.cold = await this.sampled(async () => {
      const { started } = await this.load.ask("connect", { ...settings, mode: this.mode, calls: this.mesh.calls });
      // A proxy can look configured while something is still to come.
      await this.quiet();
      return [(await this.load.ask("lastChange")).at - started];
    });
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
      blocks: [],
      cpuMs: (server - serverBefore) / times.length,
      loadCpuMs: (load - loadBefore) / times.length,
    };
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
    await this.quiet();
    await this.server.ask("watchLoop");
    const sample = await this.sampled(async () => [await this.timed(step)]);
    const blocks = [(await this.server.ask("longestBlock")).ms];
    await this.record(step);
    return { ...sample, blocks };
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
