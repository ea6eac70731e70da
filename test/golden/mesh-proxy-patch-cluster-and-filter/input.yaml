type: Dataplane
name: shop
labels: { app: shop }
networking:
  address: 10.0.0.1
  outbound:
    - { port: 1080, tags: { kuma.io/service: cart } }
---
type: Dataplane
name: apps
networking:
  address: 127.0.0.2
  inbound:
    - { port: 80, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
---
type: MeshProxyPatch
name: tuning
spec:
  default:
    appendModifications:
      - cluster: { operation: Patch, match: { name: cart }, value: "per_connection_buffer_limit_bytes: 32768" }
      - networkFilter:
          operation: Patch
          match: { name: envoy.filters.network.http_connection_manager }
          jsonPatches: [{ op: add, path: /serverName, value: shop }]
