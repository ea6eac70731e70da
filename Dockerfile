# One image for the control plane, the sidecar and the step that captures a Pod's traffic.
ARG NODE_IMAGE=node:22-trixie-slim
ARG ENVOY_IMAGE=envoyproxy/envoy:distroless-v1.40.2

FROM ${ENVOY_IMAGE} AS envoy

FROM ${NODE_IMAGE} AS build
WORKDIR /source
COPY package.json package-lock.json ./
RUN npm ci --ignore-scripts
COPY LICENSE rolldown.config.ts tsconfig.json tsconfig.build.json ./
COPY proto proto
COPY pkg pkg
RUN npm run build && npm ci --ignore-scripts --omit=dev

FROM ${NODE_IMAGE}
# Capture runs ip and nft, and Envoy checks external services against these CAs.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates iproute2 nftables && rm -rf /var/lib/apt/lists/*
COPY --from=envoy /usr/local/bin/envoy /usr/local/bin/envoy
WORKDIR /opt/meshloom
COPY --from=build /source/package.json /source/LICENSE ./
COPY --from=build /source/node_modules node_modules
COPY --from=build /source/dist dist
WORKDIR /usr/local/bin
RUN ln -s ../../../opt/meshloom/dist/cli/main.js meshloom
# By number, so that the kubelet can tell that it is not root. It is not the proxy's user, whose traffic escapes capture.
USER 1000:1000
WORKDIR /home/node
ENTRYPOINT ["meshloom"]
CMD ["--help"]
