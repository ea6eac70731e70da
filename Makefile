export PATH := $(CURDIR)/node_modules/.bin:$(PATH)
export REFERENCE_DIR ?= ../shared

INSTALLED := node_modules/.package-lock.json
GENERATED := pkg/envoy/generated/descriptor.ts
OLDEST_ENVOY := 1.36.4

.PHONY: build chart docs demo test lint format envoy conformance interop bench soak

build: $(GENERATED)
	@npm run --silent compile

chart: build
	@node dist/cli/main.js kubernetes --namespace kuma-system >chart/generated.yaml

docs: build
	vitest run --project default test/manual/commands --update

demo: build
	@jiti examples/demo/run.ts

test: build
	vitest run --project 'default*'

conformance: build
	@jiti test/conformance/run.ts

interop: build
	vitest run --project interop
	ENVOY_BIN=$$(test/support/envoy.sh $(OLDEST_ENVOY) || echo none) CI=true SOAK_CHANGES=200 vitest run --project default test/e2e test/xds/envoy
	ENVOY_BIN=$$(test/support/envoy.sh $(OLDEST_ENVOY) || echo none) vitest run --project interop capture by-name passthrough

bench: build
	@jiti test/bench/run.ts $(ARGS)

soak: build
	SOAK_ARGS='$(ARGS)' vitest run --project soak

lint: build
	oxlint --deny-warnings
	oxfmt --check
	tsc

format: $(INSTALLED)
	oxfmt

envoy:
	@test/support/envoy.sh

$(INSTALLED): package-lock.json
	npm ci --ignore-scripts >&2

$(GENERATED): $(INSTALLED) $(shell find proto -type f)
	npm run --silent generate
