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
---
type: MeshTrafficPermission
name: everyone
spec:
  rules: [{ default: { allow: [{ spiffeID: { type: Prefix, value: "spiffe://default/" } }] } }]
---
type: MeshTLS
name: lenient
spec:
  rules: [{ default: { mode: Permissive, tlsVersion: { min: TLS13, max: TLS13 } } }]
