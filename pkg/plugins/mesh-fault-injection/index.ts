import {
  addHttpFilter,
  callerTagsHeader,
  definePolicy,
  field,
  headersToAdd,
  httpOptions,
  typed,
  warnOfUnmatchable,
} from "../../policy/index.ts";
import { conf as schema } from "./conf.ts";
import { faultFilters } from "./filters.ts";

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
