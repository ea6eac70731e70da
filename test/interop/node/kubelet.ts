// Runs one Pod as the kubelet would, and says what its status is.
import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { setTimeout as sleep } from "node:timers/promises";
import type { Host } from "../../support/namespaces.ts";
import { until } from "../../support/wait.ts";
import { agentOn, type Cluster } from "../kubernetes-cluster.ts";
import { startContainer, type Container } from "./container.ts";
import { environmentOf, expanded, volumePath, writeVolumes } from "./pod-inputs.ts";

const pause = (seconds: number) => sleep(seconds * 1000, undefined, { ref: false });

/** Throws if the HTTP or TCP probe fails. It comes from the node, as the kubelet's does. */
async function probe(node: Host, host: string, spec: any, { httpGet, tcpSocket, timeoutSeconds }: any) {
  const written = (httpGet ?? tcpSocket).port;
  const port = spec.ports?.find(({ name }: any) => name === written)?.containerPort ?? written;
  if (tcpSocket) return void (await node.connect(port, host)).destroy();
  const options = { host, port, path: httpGet.path, signal: AbortSignal.timeout(timeoutSeconds * 1000) };
  const socket = httpGet.scheme === "HTTP" && (await node.connect(port, host));
  const request = socket
    ? http.get({ ...options, createConnection: () => socket.resume() })
    : https.get({ ...options, agent: agentOn(node, { rejectUnauthorized: false }) });
  const [{ statusCode }] = await once(request, "response");
  request.on("error", () => {}).destroy();
  if (statusCode >= 400) throw new Error(`${httpGet.path} answered ${statusCode}`);
}

/** A container that ends is not started again, so that a test sees it. */
export function runPod(cluster: Cluster, node: Host, host: Host, admitted: any) {
  const addresses = { hostIP: node.address, podIP: host.address };
  const pod = { ...admitted, status: addresses };
  const [inits, apps] = [pod.spec.initContainers ?? [], pod.spec.containers].map((specs) =>
    specs.map((spec: any) => ({ spec, isSidecar: spec.restartPolicy === "Always", started: false, ready: false })),
  );
  const all = [...inits, ...apps];
  const isRunning = (each: any) => each.container !== undefined && each.exitCode === undefined;
  const [events, probeFailures]: string[][] = [[], []];
  const note = (each: any, what: string) => events.push(`${each.spec.name} ${what}`);
  let [isStopping, isOver] = [false, false];

  /** Calls back with each result, and with whether the probe has now failed too often. It goes on while that returns true. */
  async function watch(each: any, field: string, onResult: (passed: boolean, hasFailed: boolean) => boolean) {
    const settings = each.spec[field];
    if (!settings) return void onResult(true, false);
    await pause(settings.initialDelaySeconds ?? 0);
    for (let failures = 0; isRunning(each); await pause(settings.periodSeconds)) {
      const fault = await probe(node, host.address, each.spec, settings).catch(String);
      if (fault && failures === 0) probeFailures.push(`${each.spec.name} ${field}: ${fault}`);
      failures = fault ? failures + 1 : 0;
      if (!onResult(!fault, failures >= settings.failureThreshold)) return;
    }
  }

  /** Resolves when the container has passed its startup probe, or has ended. */
  async function start(each: any) {
    const { command, args = [], volumeMounts = [], securityContext } = each.spec;
    const env = await until(() => environmentOf(cluster, pod, each.spec), 120_000);
    if (isStopping) return;
    const mounts = volumeMounts.map(({ name, mountPath, readOnly }: any) => ({
      from: volumePath(host, name),
      to: mountPath,
      readOnly,
    }));
    const line = [...command, ...args].map((word) => expanded(word, env));
    each.container = startContainer(host, line, env, mounts, { ...pod.spec.securityContext, ...securityContext });
    note(each, "started");
    each.ended = each.container.ended.then(({ status }: any) => {
      each.exitCode = status ?? 137;
      note(each, `exited with ${each.exitCode}`);
    });
    const killIf = (hasFailed: boolean) => hasFailed && !isStopping && each.container.kill("SIGKILL");
    await watch(each, "startupProbe", (passed, hasFailed) => {
      killIf(hasFailed);
      return !(each.started = passed);
    });
    void watch(each, "livenessProbe", (_, hasFailed) => !killIf(hasFailed));
    void watch(each, "readinessProbe", (passed, hasFailed) => {
      each.ready = passed || (each.ready && !hasFailed);
      return true;
    });
  }

  async function terminate(each: any, deadline: Promise<unknown>) {
    if (!isRunning(each)) return;
    await Promise.race([pause(each.spec.lifecycle?.preStop.sleep.seconds ?? 0), deadline]);
    each.container.kill("SIGTERM");
    await Promise.race([each.ended, deadline]);
    if (!isRunning(each)) return;
    note(each, "outlasted the grace period");
    each.container.kill("SIGKILL");
    await each.ended;
  }

  async function stop(graceSeconds = pod.spec.terminationGracePeriodSeconds) {
    if (isStopping) return;
    isStopping = true;
    const deadline = pause(graceSeconds);
    await Promise.all(all.filter(({ isSidecar }) => !isSidecar).map((each) => terminate(each, deadline)));
    for (const each of inits.toReversed()) await terminate(each, deadline);
    isOver = true;
  }

  async function run() {
    await until(() => writeVolumes(cluster, pod, host), 120_000);
    for (const each of inits) {
      await start(each);
      if (!each.isSidecar) await each.ended;
      if (each.isSidecar ? !isRunning(each) : each.exitCode !== 0) return;
    }
    await Promise.all(apps.map(start));
    await Promise.all(apps.map(({ ended }: any) => ended));
  }
  void run()
    .catch((error) => events.push(`the Pod cannot run: ${error}`))
    .then(() => stop());

  const statusOf = (each: any) => ({
    name: each.spec.name,
    image: each.spec.image,
    imageID: "",
    restartCount: 0,
    started: each.started && isRunning(each),
    ready: each.isSidecar || apps.includes(each) ? each.ready && isRunning(each) : each.exitCode === 0,
    state: isRunning(each)
      ? { running: {} }
      : each.container
        ? { terminated: { exitCode: each.exitCode } }
        : { waiting: {} },
  });

  return {
    metadata: pod.metadata,
    address: host.address,
    /** Its containers' starts and exits, in order. */
    events,
    probeFailures,
    container: (name: string): Container => all.find(({ spec }) => spec.name === name).container,
    logs: () => all.map(({ spec, container }) => [spec.name, container?.log() ?? ""]),
    stop,
    isStopping: () => isStopping,
    isOver: () => isOver,
    close: host.close,
    status() {
      const outcome = apps.every(({ exitCode }: any) => exitCode === 0) ? "Succeeded" : "Failed";
      const isInitialized = apps.some(({ container }: any) => container);
      const isReady = all.every((each) => statusOf(each).ready);
      const conditions = { PodScheduled: true, Initialized: isInitialized, ContainersReady: isReady, Ready: isReady };
      return {
        ...addresses,
        phase: isOver ? outcome : isInitialized ? "Running" : "Pending",
        conditions: Object.entries(conditions).map(([type, is]) => ({ type, status: is ? "True" : "False" })),
        initContainerStatuses: inits.map(statusOf),
        containerStatuses: apps.map(statusOf),
      };
    },
  };
}

export type RunningPod = ReturnType<typeof runPod>;
