// Prometheus metrics. Counts are plain numbers kept where things happen, and are read only when scraped.
import { monitorEventLoopDelay } from "node:perf_hooks";
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import type { Engine } from "./engine.ts";
import { offlineProxies } from "./proxies.ts";
import type { Serving } from "./serving.ts";
import { firstExpiries } from "./token-expiry.ts";

/** One value, or one for each value of the metric's label. */
type Reading = number | Record<string, number>;

const ACK_BUCKETS = [0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30];
const LAG_TICK_MS = 20;
const LAG_WINDOW_MS = 30_000;

/** Over the last whole window and the current one, so that a stall is seen by every scraper, and then forgotten. */
function eventLoopLag(closing: AbortSignal): () => Reading {
  const monitor = monitorEventLoopDelay({ resolution: LAG_TICK_MS });
  const read = (percentile: number) => Math.max(0, monitor.percentile(percentile) / 1e6 - LAG_TICK_MS) / 1000;
  const percentiles = [50, 99, 100];
  let last: number[] = [];
  const timer = setInterval(() => {
    last = percentiles.map(read);
    monitor.reset();
  }, LAG_WINDOW_MS).unref();
  monitor.enable();
  closing.addEventListener("abort", () => {
    clearInterval(timer);
    monitor.disable();
  });
  return () => Object.fromEntries(percentiles.map((each, at) => [each, Math.max(read(each), last[at] ?? 0)]));
}

function registryFor(engine: Engine, { ads }: Serving, closing: AbortSignal): Registry {
  const { store, generator, records, workloads } = engine;
  const registry = new Registry();
  const metric =
    (Kind: typeof Counter | typeof Gauge) => (name: string, help: string, read: () => Reading, label?: string) => {
      const made: Counter | Gauge = new Kind({
        name,
        help,
        labelNames: label ? [label] : [],
        registers: [registry],
        collect() {
          const reading = read();
          made.reset();
          if (typeof reading === "number") made.inc(reading);
          else for (const [key, value] of Object.entries(reading)) made.labels(key).inc(value);
        },
      });
    };
  const [counter, gauge] = [metric(Counter), metric(Gauge)];
  const { activity } = ads;
  const { builds, pluginCounts, graph } = generator.environment;
  const streams = () => [...ads.streams].filter(({ session }) => session);
  const inMode = (wanted: string) => streams().filter(({ mode }) => mode === wanted).length;
  const byPlugin = (value: (counts: { wanted: number; built: number }) => number) => () =>
    Object.fromEntries(Array.from(pluginCounts, ([kind, counts]) => [kind, value(counts)]));

  gauge(
    "meshloom_xds_streams",
    "Connected xDS streams.",
    () => ({ delta: inMode("delta"), sotw: inMode("sotw") }),
    "mode",
  );
  gauge(
    "meshloom_xds_streams_rejecting",
    "Streams that reject some of their configuration now.",
    () => streams().filter(({ session }) => session?.hasRejections).length,
  );
  gauge(
    "meshloom_xds_streams_waiting",
    "Streams for which there is no configuration.",
    () => streams().filter(({ lease }) => lease?.set.state === "withheld").length,
  );
  gauge("meshloom_proxies_offline", "Proxies that are connected to no replica.", () => offlineProxies(engine).length);
  gauge("meshloom_registrations", "Dataplanes that proxies have registered.", () => workloads.registrations.count());
  gauge(
    "meshloom_token_expiry_timestamp_seconds",
    "When the first of the connected proxies' tokens expires, by whether an agent renews it.",
    () => firstExpiries(streams()),
    "renewed",
  );
  counter("meshloom_xds_streams_opened_total", "xDS streams admitted.", () => activity.streamsOpened);
  counter("meshloom_xds_pushes_total", "Responses sent.", () => activity.pushes, "type");
  counter("meshloom_xds_pushed_bytes_total", "Bytes of responses sent.", () => activity.pushedBytes, "type");
  counter("meshloom_xds_acks_total", "Responses accepted.", () => activity.acks, "type");
  counter("meshloom_xds_nacks_total", "Responses rejected.", () => activity.nacks, "type");
  const accepted = new Histogram({
    name: "meshloom_change_to_ack_seconds",
    help: "From a change until a stream that it affects has accepted all of it.",
    buckets: ACK_BUCKETS,
    registers: [registry],
  });
  activity.onAccepted = (ms) => accepted.observe(ms / 1000);

  gauge("meshloom_revision", "The newest revision of the resources.", () => store.revision);
  gauge("meshloom_store_up", "0 while the database is away or the state folder cannot be kept.", () =>
    Number(records.store.outage === undefined),
  );
  counter("meshloom_builds_total", "Envoy resources built and encoded.", () => builds, "type");
  counter(
    "meshloom_plugin_builds_total",
    "Builds that a plugin's hooks ran for.",
    byPlugin(({ built }) => built),
    "plugin",
  );
  counter(
    "meshloom_plugin_cache_hits_total",
    "Times that such a resource was looked up and found built.",
    byPlugin(({ wanted, built }) => wanted - built),
    "plugin",
  );
  gauge("meshloom_cache_entries", "Values and facts in the generation cache.", () => graph.size);

  gauge(
    "meshloom_event_loop_lag_seconds",
    "How late the event loop ran in the last 30 to 60 seconds.",
    eventLoopLag(closing),
    "percentile",
  );
  gauge("process_resident_memory_bytes", "Resident memory.", () => process.memoryUsage.rss());
  counter("process_cpu_seconds_total", "User and system CPU time.", () => {
    const { user, system } = process.cpuUsage();
    return (user + system) / 1e6;
  });
  return registry;
}

export function createMetrics(engine: Engine, serving: Serving): { text(): Promise<string>; close(): void } {
  const closing = new AbortController();
  const registry = registryFor(engine, serving, closing.signal);
  return { text: () => registry.metrics(), close: () => closing.abort() };
}
