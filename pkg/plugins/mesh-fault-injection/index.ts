import {
  addHttpFilter,
  callerFilter,
  callerTagsHeader,
  definePolicy,
  field,
  headersToAdd,
  httpOptions,
  typed,
  warnOfUnmatchable,
  z,
  type CallerMatch,
  type InboundEntry,
  type Message,
} from "../../policy/index.ts";

const FAULT = "envoy.extensions.filters.http.fault.v3.HTTPFault";
const KILO: Record<string, number> = { kbps: 1, Mbps: 1000, Gbps: 1_000_000 };

const share = (percent: number): Message<"envoy.type.v3.FractionalPercent"> => ({
  numerator: Math.round(percent * 10_000),
  denominator: "MILLION",
});

function kbps(text: string): number {
  const [, number = 0, unit = ""] = /^(\d{1,9})\s?(kbps|Mbps|Gbps)$/.exec(text) ?? [];
  return Number(number) * (KILO[unit] ?? 0);
}

const { percentage } = field;
const bandwidth = z
  .string()
  .refine(kbps, 'is not a bandwidth; write a whole number with kbps, Mbps or Gbps, such as "50kbps"');

const fault = z
  .object({
    abort: z.object({ httpStatus: z.int().min(200).max(599), percentage }).optional(),
    delay: z.object({ value: field.positiveDuration, percentage }).optional(),
    responseBandwidth: z.object({ limit: bandwidth, percentage }).optional(),
  })
  .refine((each) => Object.keys(each).length > 0, "is empty; add abort, delay or responseBandwidth");

const schema = z.object({ http: field.httpOnly(z.array(fault)).optional() });

type Entries = readonly InboundEntry<z.output<typeof schema>>[];

const needsTls = ({ spiffeID, sni }: CallerMatch) => Boolean(spiffeID ?? sni);

/** The entries that can take effect, each with the callers that a stronger one takes from it. */
function effective(entries: Entries) {
  const set = entries.filter(({ conf }) => conf.http);
  return set.flatMap(({ match, conf }, index) => {
    const stronger = set.slice(index + 1).map((entry) => entry.match);
    // A match by identity adds its faults to the others, so only an equal one replaces it.
    const rivals = stronger.filter((other) =>
      needsTls(match) ? JSON.stringify(other) === JSON.stringify(match) : !needsTls(other),
    );
    if (rivals.some(({ tags = {} }) => Object.entries(tags).every(([key, value]) => match.tags?.[key] === value)))
      return [];
    return { match, except: rivals, faults: conf.http ?? [] };
  });
}

function faultFilters(entries: Entries) {
  return effective(entries).flatMap(({ match, except, faults }) =>
    faults.map(({ abort, delay, responseBandwidth: slow }, index) => ({
      filter: callerFilter(
        { name: `envoy.filters.http.fault${index === 0 ? "" : `.${index}`}`, typedConfig: typed(FAULT, {}) },
        match,
        except,
      ),
      settings: typed(FAULT, {
        abort: abort && { httpStatus: abort.httpStatus, percentage: share(abort.percentage) },
        delay: delay && { fixedDelay: delay.value, percentage: share(delay.percentage) },
        responseRateLimit: slow && { fixedLimit: { limitKbps: kbps(slow.limit) }, percentage: share(slow.percentage) },
      }),
    })),
  );
}

export default definePolicy({
  kind: "MeshFaultInjection",
  shortName: "mfi",
  conf: schema,
  // Only a proxy with a tag that some `from` entry names has anything to say, so the others share their routes.
  caller: ({ namedTags }) => (Object.keys(namedTags).length > 0 ? callerTagsHeader(namedTags) : undefined),
  outbound: {
    conf: field.unsupported(schema, "a fault under to is for built-in gateways, so use rules or from"),
    everywhere: true,

    route(route, { caller }) {
      if (caller) (route.requestHeadersToAdd ??= []).push(...headersToAdd({ set: [caller] }));
    },

    // Removed at the cluster, since any route may split or mirror requests to an external service.
    cluster(cluster, { caller, destination, mesh }) {
      const options = httpOptions(cluster);
      if (!caller || !options || !mesh.service(destination)?.external) return;
      const remove = typed("envoy.extensions.filters.http.header_mutation.v3.HeaderMutation", {
        mutations: { requestMutations: [{ remove: caller.name }] },
      });
      const codec = typed("envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec", {});
      options.httpFilters = [
        { name: "envoy.filters.http.header_mutation", typedConfig: remove },
        ...(options.httpFilters ?? [{ name: "envoy.filters.http.upstream_codec", typedConfig: codec }]),
      ];
    },
  },
  inbound: {
    matchesCallers: true,

    listener(listener, context) {
      warnOfUnmatchable(listener, context, { byTags: true });
      for (const { filter } of faultFilters(context.entries)) addHttpFilter(listener, filter);
    },

    // The faults travel with the routes, so that changing or removing one takes effect on open connections at once.
    virtualHost(host, { entries }) {
      for (const { filter, settings } of faultFilters(entries))
        (host.typedPerFilterConfig ??= {})[filter.name] = settings;
    },
  },
});
