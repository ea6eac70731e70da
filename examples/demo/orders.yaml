# Any further instance of `orders` registers itself from this template.
type: Dataplane
name: {{ name }}
labels: { app: orders }
networking:
  address: 127.0.0.1
  inbound:
    - { name: http, port: {{ port }}, servicePort: {{ appPort }} }
