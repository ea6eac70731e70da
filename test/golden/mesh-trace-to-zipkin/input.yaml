type: Dataplane
name: apps
networking:
  address: 10.0.0.2
  inbound:
    - { port: 80, servicePort: 8080, tags: { kuma.io/service: cart, kuma.io/protocol: http } }
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: MeshTrace
name: sampled
spec:
  default:
    backends: [{ type: Zipkin, zipkin: { url: "http://traces.test:9411/api/v2/spans" } }]
    sampling: { overall: 25 }
    tags: [{ name: team, literal: checkout }]
