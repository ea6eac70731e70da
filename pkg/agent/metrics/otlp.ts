// Encodes metrics as OTLP's ExportMetricsServiceRequest.
// The numbers are those of the fields in opentelemetry/proto/metrics/v1/metrics.proto.
import { fixed, integer, nested, text, type Bytes } from "../wire.ts";
import { parseNumber, parseSample, unescapeLabel, type Family, type Label, type Labels } from "./exposition.ts";

/** The times and the labels that every data point has, by the number of the point's `attributes` field. */
type Common = Readonly<Record<7 | 9, Bytes>>;

const REQUEST_BYTES = 64 * 1024;

const scratch = Buffer.alloc(8);
const double = (value: number): Bytes => scratch.toString("latin1", 0, scratch.writeDoubleLE(value));
const uint64 = (value: bigint): Bytes => scratch.toString("latin1", 0, scratch.writeBigInt64LE(value));
const count = (value: number): Bytes => uint64(BigInt(value >= 0 && value < 2 ** 63 ? Math.round(value) : 0));

const [CUMULATIVE, MONOTONIC] = [integer(2, 2), integer(3, 1)];

const attributes = (field: number, pairs: readonly Label[]) =>
  pairs.map(([key, value]) => nested(field, text(1, key) + nested(2, text(1, value)))).join("");

const nanoseconds = (milliseconds: number) => uint64(BigInt(Math.floor(milliseconds)) * 1_000_000n);

/** One data point: its labels, its samples by their names' endings, and those that have an `le` or a `quantile`. */
interface Series {
  readonly labels: Label[];
  readonly values: Record<string, number>;
  readonly parts: [position: number, value: number][];
}

function seriesOf({ name: family, lines }: Family, partLabel: string): Iterable<Series> {
  const all = new Map<string, Series>();
  for (const { name, labels, value } of lines.map(parseSample)) {
    const position = labels.get(partLabel);
    labels.delete(partLabel);
    const id = [...labels].join('"');
    if (!all.has(id))
      all.set(id, { labels: Array.from(labels, ([key, each]) => [key, unescapeLabel(each)]), values: {}, parts: [] });
    if (position === undefined) all.get(id)!.values[name.slice(family.length)] = value;
    else all.get(id)!.parts.push([parseNumber(position), value]);
  }
  return all.values();
}

/** Prometheus counts all that is below a bound, and OTLP only what is above the one before. */
function buckets(parts: readonly [number, number][], total: number): Bytes {
  const bounded = parts.filter(([bound]) => Number.isFinite(bound)).toSorted(([a], [b]) => a - b);
  const below = [...bounded.map(([, value]) => value), total];
  const counts = below.map((value, index) => count(value - (below[index - 1] ?? 0)));
  return nested(6, counts.join("")) + nested(7, bounded.map(([bound]) => double(bound)).join(""));
}

function numberPoint({ labels, values }: Series, common: Common): Bytes {
  return common[7] + attributes(7, labels) + fixed(4, double(values[""] ?? 0));
}

const totals = ({ _count = 0, _sum = 0 }: Series["values"]) => fixed(4, count(_count)) + fixed(5, double(_sum));

function histogramPoint({ labels, values, parts }: Series, common: Common): Bytes {
  return common[9] + attributes(9, labels) + totals(values) + buckets(parts, values._count ?? 0);
}

function summaryPoint({ labels, values, parts }: Series, common: Common): Bytes {
  const quantiles = parts.map(([quantile, value]) => nested(6, fixed(1, double(quantile)) + fixed(2, double(value))));
  return common[7] + attributes(7, labels) + totals(values) + quantiles.join("");
}

const GAUGE = { field: 5, settings: "", partLabel: "", point: numberPoint };
const FORMS = new Map([
  ["counter", { ...GAUGE, field: 7, settings: CUMULATIVE + MONOTONIC }],
  ["histogram", { field: 9, settings: CUMULATIVE, partLabel: "le", point: histogramPoint }],
  ["summary", { field: 11, settings: "", partLabel: "quantile", point: summaryPoint }],
]);

function metric(family: Family, common: Common): Bytes {
  const { field, settings, partLabel, point } = FORMS.get(family.type) ?? GAUGE;
  const points = Array.from(seriesOf(family, partLabel), (series) => nested(1, point(series, common)));
  return nested(
    2,
    text(1, family.name) + text(2, unescapeLabel(family.help ?? "")) + nested(field, points.join("") + settings),
  );
}

/** Several requests, if there is much to send. */
export async function* exportRequests(families: AsyncIterable<Family>, labels: Labels): AsyncGenerator<Buffer> {
  const times = fixed(2, nanoseconds(performance.timeOrigin)) + fixed(3, nanoseconds(Date.now()));
  // Kuma gives these two with a dot, as OpenTelemetry writes names.
  const dotted = Object.entries(labels).map(([key, value]): Label => [
    key.replace(/^kuma_(?=workload$|proxy_role$)/, "kuma."),
    value,
  ]);
  const encoded = { 7: times + attributes(7, dotted), 9: times + attributes(9, dotted) };
  const { service = "", mesh = "", dataplane = "" } = labels;
  const resource = attributes(1, [
    ["service.name", service],
    ["service.instance.id", `${mesh}.${dataplane}`],
  ]);
  const request = (metrics: Bytes) =>
    Buffer.from(nested(1, nested(1, resource) + nested(2, nested(1, text(1, "meshloom")) + metrics)), "latin1");
  let metrics = "";
  for await (const family of families) {
    metrics += metric(family, encoded);
    if (metrics.length < REQUEST_BYTES) continue;
    yield request(metrics);
    metrics = "";
  }
  if (metrics !== "") yield request(metrics);
}
