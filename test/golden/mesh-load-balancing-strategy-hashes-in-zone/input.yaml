type: Dataplane
name: shop
labels: { topology.kubernetes.io/zone: a }
networking:
  address: 10.0.0.1
  outbound: [{ port: 1080, tags: { kuma.io/service: cart } }]
---
type: Dataplane
name: cart-near
labels: { topology.kubernetes.io/zone: a }
networking: { address: 127.0.0.2, inbound: [{ port: 80, tags: { kuma.io/service: cart, kuma.io/protocol: http } }] }
---
type: Dataplane
name: cart-far
labels: { topology.kubernetes.io/zone: b }
networking: { address: 127.0.0.3, inbound: [{ port: 80, tags: { kuma.io/service: cart, kuma.io/protocol: http } }] }
---
type: MeshLoadBalancingStrategy
name: sticky
spec:
  to:
    - targetRef: { kind: MeshService, name: cart }
      default:
        localityAwareness: { disabled: false }
        loadBalancer: { type: Maglev }
        hashPolicies: [{ type: Header, header: { name: x-basket } }]
