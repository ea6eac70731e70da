# web lists no outbounds, and its app calls http://orders.mesh/.
type: Dataplane
name: web
networking:
  address: 127.0.0.1
  transparentProxying: { redirectPortInbound: 15006, redirectPortOutbound: 15001 }
---
type: Dataplane
name: orders-1
networking:
  address: 127.0.0.1
  inbound: [{ port: 8080, tags: { kuma.io/service: orders, kuma.io/protocol: http } }]
