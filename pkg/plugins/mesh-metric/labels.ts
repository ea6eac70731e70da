import { workloadName, type Sidecar } from "../../policy/index.ts";

/** Prometheus takes no name that starts with a digit, and keeps those that start with two underscores for itself. */
const labelName = (key: string) => key.replaceAll(/\W/g, "_").replace(/^(?=\d|__)/, "label_");

/** These say what a sample is, so a tag of the same name would corrupt it. */
const RESERVED = /^(le|quantile|job|instance|listener|envoy_.*|meshloom_application)$/;

/** The labels that Kuma's dashboards select a proxy by. Of two with one name, the later wins. */
export function metricLabels(sidecar: Sidecar): Record<string, string> {
  const { mesh, name, labels, isGateway } = sidecar;
  const tags = Object.entries(sidecar.tags);
  const zone = labels["kuma.io/zone"] ?? sidecar.tags["kuma.io/zone"]?.[0] ?? sidecar.zone;
  const service = workloadName({ ...sidecar, namedTags: {} });
  const all: [string, string | undefined][] = [
    ["kuma.io/service", service],
    ["kuma.io/services", `,${service},`],
    ...Object.entries(labels),
    ...tags.map(([key, values]): [string, string] => [`${key}s`, `,${values.join()},`]),
    ...tags.map(([key, [first]]): [string, string | undefined] => [key, first]),
    ...Object.entries({
      mesh,
      zone,
      kuma_io_zone: zone,
      dataplane: name,
      pod: labels["kuma.io/display-name"] ?? name,
      service,
      kuma_workload: labels["kuma.io/workload"] ?? service,
      kuma_proxy_role: isGateway ? "gateway" : "sidecar",
    }),
  ];
  return Object.fromEntries(
    all.flatMap(([key, value]) => (value && !RESERVED.test(labelName(key)) ? [[labelName(key), value]] : [])),
  );
}
