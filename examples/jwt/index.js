// @ts-check
import { addHttpFilter, definePolicy, field, typed, z } from "meshloom/plugin";

const FILTER = "envoy.filters.http.jwt_authn";

export default definePolicy({
  kind: "MeshJWT",
  conf: z.object({ issuer: z.string().min(1), audiences: z.array(z.string()).optional(), keys: field.secretRef }),
  guardsTraffic: true,
  inbound: {
    listener(listener, { conf: { issuer, audiences = [], keys }, useSecretData, discoverFilter }) {
      addHttpFilter(listener, {
        name: FILTER,
        typedConfig: typed("envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication", {
          providers: { main: { issuer, audiences: [...audiences], localJwks: useSecretData(keys) } },
          // A CONNECT request has no path for a prefix to match.
          rules: [{ prefix: "" }, { connectMatcher: {} }].map((match) => ({
            match,
            requires: { providerName: "main" },
          })),
        }),
      });
      // The filter is sent apart from its listener, so that new keys drain no connection.
      discoverFilter(FILTER);
    },
  },
});
