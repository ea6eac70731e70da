// Encodes metrics as OTLP's ExportMetricsServiceRequest. A protobuf library would add 7 MB to every agent.
// The numbers are those of the fields in opentelemetry/proto/metrics/v1/metrics.proto.
import {
  addedLabels,
  ownLabels,
  parseNumber,
  parseSample,
  unescapeLabel,
  type Family,
  type Label,
  type Sample,
} from "./exposition.ts";

/** Bytes, as a string with one in each character. Joining these copies nothing, and they stay on the heap. */
type Bytes = string;

const REQUEST_BYTES = 64 * 1024;
const CUMULATIVE = 2;

const scratch = Buffer.alloc(8);
const double = (value: number): Bytes => scratch.toString("latin1", 0, scratch.writeDoubleLE(value));
const uint64 = (value: bigint): Bytes => scratch.toString("latin1", 0, scratch.writeBigInt64LE(value));
const count = (value: number): Bytes => uint64(BigInt(value >= 0 && value < 2 ** 63 ? Math.round(value) : 0));
const varint = (value: number): Bytes =>
  value < 128 ? String.fromCharCode(value) : String.fromCharCode((value & 127) | 128) + varint(value >>> 7);

const integer = (field: number, value: number) => varint(field << 3) + varint(value);
const fixed = (field: number, bytes: Bytes) => varint((field << 3) | 1) + bytes;
const nested = (field: number, bytes: Bytes) => varint((field << 3) | 2) + varint(bytes.length) + bytes;
const text = (field: number, value: string) =>
  nested(field, Buffer.byteLength(value) === value.length ? value : Buffer.from(value).toString("latin1"));

const attributes = (field: number, pairs: readonly Label[]) =>
  pairs.map(([key, value]) => nested(field, text(1, key) + nested(2, text(1, value)))).join("");

const nanoseconds = (milliseconds: number) => uint64(BigInt(Math.floor(milliseconds)) * 1_000_000n);

/** The samples that make one data point, by their labels apart from `le` or `quantile`. */
function seriesOf(family: Family, added: ReadonlyMap<string, string>, part: string | undefined) {
  const series = new Map<string, { labels: Label[]; parts: [number, number][]; others: Sample[] }>();
  for (const sample of family.lines.map(parseSample)) {
    const labels = ownLabels(sample, added).flatMap(([key, value]): Label[] =>
      key === part ? [] : [[key, unescapeLabel(value)]],
    );
    const id = JSON.stringify(labels);
    const one = series.get(id) ?? { labels, parts: [], others: [] };
    series.set(id, one);
    const position = sample.labels.find(([key]) => key === part)?.[1];
    if (position === undefined) one.others.push(sample);
    else one.parts.push([parseNumber(position), sample.value]);
  }
  return [...series.values()];
}

/** Prometheus counts all that is below a bound, and OTLP only what is above the one before. */
function buckets(parts: readonly [number, number][], total: number): Bytes {
  const bounded = parts.filter(([bound]) => Number.isFinite(bound)).toSorted(([a], [b]) => a - b);
  const below = [...bounded.map(([, value]) => value), total];
  const counts = below.map((value, index) => count(value - (below[index - 1] ?? 0)));
  return nested(6, counts.join("")) + nested(7, bounded.map(([bound]) => double(bound)).join(""));
}

function metric(family: Family, common: Readonly<Record<string, string>>, times: Bytes): Bytes {
  const { name, type, help = "" } = family;
  const part = type === "histogram" ? "le" : type === "summary" ? "quantile" : undefined;
  const added = addedLabels(family, common);
  const attributesField = type === "histogram" ? 9 : 7;
  // Kuma gives these two as OpenTelemetry writes names.
  const dotted = Array.from(added, ([key, value]): Label => [
    key.replace(/^kuma_(?=workload$|proxy_role$)/, "kuma."),
    value,
  ]);
  const shared = times + attributes(attributesField, dotted);
  const points = seriesOf(family, added, part).map(({ labels, parts, others }) => {
    const valueOf = (suffix: string) => others.find((sample) => sample.name === name + suffix)?.value ?? 0;
    let point = shared + attributes(attributesField, labels);
    point += part
      ? fixed(4, count(valueOf("_count"))) + fixed(5, double(valueOf("_sum")))
      : fixed(4, double(valueOf("")));
    if (type === "histogram") point += buckets(parts, valueOf("_count"));
    else
      for (const [quantile, value] of parts) point += nested(6, fixed(1, double(quantile)) + fixed(2, double(value)));
    return nested(1, point);
  });
  const [field, settings] =
    type === "counter"
      ? [7, integer(2, CUMULATIVE) + integer(3, 1)]
      : type === "histogram"
        ? [9, integer(2, CUMULATIVE)]
        : [type === "summary" ? 11 : 5, ""];
  return nested(2, text(1, name) + text(2, unescapeLabel(help)) + nested(field, points.join("") + settings));
}

/** Several requests, if there is much to send. */
export async function* exportRequests(
  families: AsyncIterable<Family>,
  common: Readonly<Record<string, string>>,
): AsyncGenerator<Buffer> {
  const times = fixed(2, nanoseconds(performance.timeOrigin)) + fixed(3, nanoseconds(Date.now()));
  const { service = "", mesh = "", dataplane = "" } = common;
  const resource = attributes(1, [
    ["service.name", service],
    ["service.instance.id", `${mesh}.${dataplane}`],
  ]);
  const request = (metrics: Bytes) =>
    Buffer.from(nested(1, nested(1, resource) + nested(2, nested(1, text(1, "meshloom")) + metrics)), "latin1");
  let metrics = "";
  for await (const family of families) {
    metrics += metric(family, common, times);
    if (metrics.length < REQUEST_BYTES) continue;
    yield request(metrics);
    metrics = "";
  }
  if (metrics !== "") yield request(metrics);
}
