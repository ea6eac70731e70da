type: Mesh
name: default
mtls: { enabledBackend: ca, backends: [{ name: ca, type: builtin }] }
---
type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
    - { port: 81, servicePort: 8081, tags: { kuma.io/service: db, kuma.io/protocol: tcp } }
---
type: Dataplane
name: reports
networking: { address: 10.0.0.3 }
---
type: MeshTrafficPermission
name: all-but-reports
spec:
  rules:
    - default:
        allow: [{ spiffeID: { type: Prefix, value: "spiffe://default/" } }]
        deny: [{ spiffeID: { type: Exact, value: "spiffe://default/reports" } }]
