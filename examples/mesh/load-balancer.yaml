# One address answers TCP and UDP, and prefers the proxy's own zone.
type: LoadBalancer
name: internal
spec:
  addresses: [127.0.0.1]
---
apiVersion: v1
kind: Service
metadata: { name: dns, namespace: infra }
spec:
  type: LoadBalancer
  trafficDistribution: PreferSameZone
  ports:
    - { name: tcp, port: 18053, protocol: TCP }
    - { name: udp, port: 18053, protocol: UDP }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: dns-a, namespace: infra, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ name: tcp, port: 18031 }, { name: udp, port: 18031, protocol: UDP }]
endpoints:
  - { addresses: [127.0.0.1], zone: zone-a, conditions: { ready: true } }
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: dns-b, namespace: infra, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ name: tcp, port: 18032 }, { name: udp, port: 18032, protocol: UDP }]
endpoints:
  - { addresses: [127.0.0.1], zone: zone-b, conditions: { ready: true } }
