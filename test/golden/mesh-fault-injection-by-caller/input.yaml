type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: MeshFaultInjection
name: drill
spec:
  from:
    - targetRef: { kind: MeshSubset, tags: { kuma.io/service: cart } }
      default:
        http: [{ abort: { httpStatus: 500, percentage: "1.5" } }, { delay: { value: 2s, percentage: 20 } }]
