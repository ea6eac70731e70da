// A Universal zone's resources, in the form that `kumactl export --profile no-dataplanes --include-admin` prints.
import { generateKeyPairSync } from "node:crypto";
import { dump } from "js-yaml";

const TIMES = { creationTime: "2026-03-04T05:06:07.123456Z", modificationTime: "2026-03-04T05:06:07.123456Z" };
const LOCAL = { "kuma.io/env": "universal", "kuma.io/origin": "zone", "kuma.io/zone": "default" };
const EVERY_SERVICE = { kind: "Mesh" };

const inMesh = (type: string, name: string, fields: object, labels: object = {}) => ({
  type,
  name,
  mesh: "default",
  labels: { ...LOCAL, "kuma.io/mesh": "default", ...labels },
  ...fields,
});

const generator = (name: string, kind: string, origin: string, template: string) => ({
  type: "HostnameGenerator",
  name,
  labels: LOCAL,
  spec: { selector: { [kind]: { matchLabels: { "kuma.io/origin": origin } } }, template },
});

const timeouts = (name: string, proxyType: string) =>
  inMesh("MeshTimeout", name, {
    spec: {
      targetRef: { kind: "Mesh", proxyTypes: [proxyType] },
      to: [
        {
          targetRef: EVERY_SERVICE,
          default: { connectionTimeout: "5s", idleTimeout: "1h0m0s", http: { requestTimeout: "15s" } },
        },
      ],
    },
  });

/** The service `orders` is on `port`, lets only `web` call it, and has a header added to its answers. */
export function kumaExport(ca: { certificate: string; key: string }, port: number): string {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const signingKey = btoa(String(privateKey.export({ type: "pkcs1", format: "pem" })));
  const header = {
    type: "ResponseHeaderModifier",
    responseHeaderModifier: { set: [{ name: "x-from", value: "kuma" }] },
  };
  const resources = [
    {
      type: "Mesh",
      name: "default",
      meshServices: { mode: "Exclusive" },
      mtls: { enabledBackend: "ca-1", backends: [{ name: "ca-1", type: "builtin" }] },
      skipCreatingInitialPolicies: ["*"],
    },
    inMesh("Secret", "dataplane-token-signing-key-default-1", { data: signingKey }),
    inMesh("Secret", "default.ca-builtin-cert-ca-1", { data: btoa(ca.certificate) }),
    inMesh("Secret", "default.ca-builtin-key-ca-1", { data: btoa(ca.key) }),
    generator("local-services", "meshService", "zone", "{{ .DisplayName }}.svc.mesh.local"),
    generator("local-external-services", "meshExternalService", "zone", "{{ .DisplayName }}.extsvc.mesh.local"),
    generator("synced-multi-zone-services", "meshMultiZoneService", "global", "{{ .DisplayName }}.mzsvc.mesh.local"),
    timeouts("timeouts-of-sidecars", "Sidecar"),
    timeouts("timeouts-of-gateways", "Gateway"),
    inMesh("MeshRetry", "retries", {
      spec: {
        to: [
          {
            targetRef: EVERY_SERVICE,
            default: { tcp: { maxConnectAttempt: 5 }, http: { numRetries: 5, perTryTimeout: "16s" } },
          },
        ],
      },
    }),
    inMesh("MeshTrafficPermission", "web-calls-orders", {
      spec: {
        from: [{ targetRef: { kind: "MeshSubset", tags: { "kuma.io/service": "web" } }, default: { action: "Allow" } }],
      },
    }),
    inMesh("MeshHTTPRoute", "orders", {
      spec: {
        to: [
          {
            targetRef: { kind: "MeshService", name: "orders" },
            rules: [{ matches: [{ path: { type: "PathPrefix", value: "/" } }], default: { filters: [header] } }],
          },
        ],
      },
    }),
    inMesh(
      "MeshService",
      "orders",
      {
        kri: "kri_msvc_default_default__orders_",
        snis: [{ port, sni: `sni.msvc.default.default.orders.${port}` }],
        spec: {
          identities: [{ type: "ServiceTag", value: "orders" }],
          ports: [{ appProtocol: "http", name: String(port), port, targetPort: port }],
          selector: { dataplaneTags: { "kuma.io/service": "orders" } },
          state: "Available",
        },
        status: {
          dataplaneProxies: { connected: 3, healthy: 3, total: 3 },
          tls: { status: "Ready" },
          vips: [{ ip: "241.0.0.1" }],
        },
      },
      { "kuma.io/display-name": "orders", "kuma.io/managed-by": "meshservice-generator" },
    ),
    inMesh("Workload", "orders", { spec: {}, status: { dataplaneProxies: { connected: 0, healthy: 0, total: 0 } } }),
    { type: "MeshInsight", name: "default", dataplanes: { online: 3, total: 3 }, mTLS: {} },
    { type: "ServiceInsight", mesh: "default", name: "all-services-default" },
    { type: "GlobalSecret", name: "user-token-signing-key-1", data: signingKey },
  ];
  const documents = resources.map((resource) => dump({ ...TIMES, ...resource }, { noRefs: true, sortKeys: true }));
  return ["# Product: Kuma, Version: 2.14.3\n", ...documents].join("---\n");
}
