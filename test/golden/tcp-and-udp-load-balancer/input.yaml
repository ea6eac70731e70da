type: LoadBalancer
name: internal
spec: { addresses: [10.9.0.0/24] }
---
apiVersion: v1
kind: Service
metadata: { name: dns, namespace: infra }
spec:
  type: LoadBalancer
  sessionAffinity: ClientIP
  trafficDistribution: PreferSameZone
  loadBalancerSourceRanges: [10.0.0.0/8]
  ports: [{ name: tcp, port: 53 }, { name: udp, port: 53, protocol: UDP }]
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: { name: dns-1, namespace: infra, labels: { kubernetes.io/service-name: dns } }
addressType: IPv4
ports: [{ name: tcp, port: 5353 }, { name: udp, port: 5354, protocol: UDP }]
endpoints:
  - { addresses: [10.1.0.1], zone: a }
  - { addresses: [10.1.0.2], zone: b }
  - { addresses: [10.1.0.3], zone: a, conditions: { ready: false, terminating: true } }
