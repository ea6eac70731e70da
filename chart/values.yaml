# What you built from the Dockerfile and pushed, such as registry.example/meshloom:0.1.0. Sidecars run it too.
# By default it is meshloom:<the chart's appVersion>, which suits a cluster that has the image loaded already.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

replicas: 2

# Write "[::]" in a cluster whose Services are IPv6.
listenAddress: 0.0.0.0

# More flags and environment variables for `meshloom run`, and volumes for the files that they name, such as plugins.
args: []
env: []
volumes: []
volumeMounts: []

resources:
  requests: { cpu: 100m, memory: 256Mi }
nodeSelector: {}
tolerations: []
priorityClassName: ""

# Turn this off if Kuma's definitions are installed, or you apply ours with `meshloom kubernetes`.
installDefinitions: true
