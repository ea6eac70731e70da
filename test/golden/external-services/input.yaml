type: Dataplane
name: shop
networking:
  address: 10.0.0.1
  outbound:
    - { port: 1080, backendRef: { kind: MeshExternalService, name: payments, port: 80 } }
    - { port: 1081, tags: { kuma.io/service: mail } }
---
type: MeshExternalService
name: payments
spec:
  match: { port: 80, protocol: http }
  endpoints: [{ address: pay.test, port: 443 }, { address: standby.pay.test, port: 443, priority: 1 }]
  tls: { enabled: true }
---
type: ExternalService
name: mail
tags: { kuma.io/service: mail, kuma.io/protocol: tcp }
networking: { address: "192.0.2.25:25" }
