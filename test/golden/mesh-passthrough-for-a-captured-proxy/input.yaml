# A captured proxy that takes TCP and UDP on one port, reaches only its own service, and may call two places outside.
type: Dataplane
name: web
labels: { kuma.io/workload: web }
networking:
  address: 10.0.0.1
  inbound:
    - { name: stream, port: 7000, protocol: tcp }
    - { name: datagram, port: 7000, protocol: udp }
  transparentProxying:
    redirectPortInbound: 15006
    redirectPortOutbound: 15001
    ipFamilyMode: IPv4
    reachableBackends: { refs: [{ kind: MeshService, name: web }] }
---
type: MeshPassthrough
name: outside
spec:
  default:
    appendMatch:
      - { type: CIDR, value: 192.0.2.0/24, port: 3306, protocol: mysql }
      - { type: Domain, value: "*.example.com", port: 443, protocol: tls }
