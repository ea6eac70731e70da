// @ts-check
import { definePolicy, httpOptions, z } from "meshloom/plugin";

// Meshloom knows this message, but not this field. The two are merged by field number.
const proto = `
  syntax = "proto3";
  package envoy.config.core.v3;
  message HttpProtocolOptions {
    google.protobuf.UInt32Value max_response_headers_kb = 7 [(validate.rules).uint32 = { gt: 0, lte: 8192 }];
  }`;

export default definePolicy({
  kind: "MeshHeaderLimit",
  conf: z.object({ responseKb: z.int() }),
  protos: [proto],
  outbound: {
    cluster(cluster, { conf }) {
      const options = httpOptions(cluster);
      if (options) Object.assign((options.commonHttpProtocolOptions ??= {}), { maxResponseHeadersKb: conf.responseKb });
    },
  },
});
