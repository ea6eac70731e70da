package main

import (
	"context"
	"log"
	"maps"
	"net"
	"slices"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
)

// peer serves a mesh in which every proxy has the same assignments, as cheaply as go-control-plane allows:
// messages are made beforehand and shared, and a change gives a new version to the assignments alone.
type peer struct {
	isLinear, delta bool
	snapshots       cache.SnapshotCache
	linear          *cache.LinearCache
	current         map[string]*cache.Snapshot
	assignments     map[string]types.ResourceWithTTL
	changes         map[string]map[string]types.Resource
}

func (p *peer) messages(sent recording) (all []types.Resource, assignments map[string]types.Resource) {
	assignments = map[string]types.Resource{}
	for _, each := range sent.Resources {
		k := kind(slices.Index(typeURLs[:], each.Type))
		message := decode(k, each.Entry, p.delta)
		all = append(all, message)
		if k == endpoints && !each.Shared {
			log.Fatal("not every proxy has every assignment")
		} else if k == endpoints {
			assignments[cache.GetResourceName(message)] = message
		}
	}
	return all, assignments
}

func (p *peer) fill(sent recording) {
	p.snapshots = cache.NewSnapshotCache(true, cache.IDHash{}, nil, cache.WithReuseUnchangedResources())
	p.current, p.changes = map[string]*cache.Snapshot{}, map[string]map[string]types.Resource{}
	p.assignments = map[string]types.ResourceWithTTL{}
	messages, initial := p.messages(sent)
	for name, message := range initial {
		p.assignments[name] = types.ResourceWithTTL{Resource: message}
	}
	for id, own := range sent.Own {
		byType := map[string][]types.Resource{}
		for index, each := range sent.Resources {
			if each.Shared || slices.Contains(own, index) {
				byType[each.Type] = append(byType[each.Type], messages[index])
			}
		}
		p.current[id] = must(cache.NewSnapshot("initial", byType))
		check(p.snapshots.SetSnapshot(context.Background(), id, p.current[id]))
	}
	if p.isLinear {
		p.linear = cache.NewLinearCache(typeURLs[endpoints], cache.WithInitialResources(initial))
	}
}

func (p *peer) cache() cache.Cache {
	if p.linear == nil {
		return p.snapshots
	}
	// A LinearCache gives every node the same, so listeners and the rest stay in snapshots.
	return &cache.MuxCache{
		Classify:      func(request *cache.Request) string { return request.GetTypeUrl() },
		ClassifyDelta: func(request *cache.DeltaRequest) string { return request.GetTypeUrl() },
		Caches: map[string]cache.Cache{
			typeURLs[endpoints]: p.linear, typeURLs[clusters]: p.snapshots, typeURLs[listeners]: p.snapshots, typeURLs[routes]: p.snapshots,
		},
	}
}

func (p *peer) apply(step string) {
	if p.linear != nil {
		check(p.linear.UpdateResources(p.changes[step], nil))
		return
	}
	p.assignments = maps.Clone(p.assignments)
	for name, resource := range p.changes[step] {
		p.assignments[name] = types.ResourceWithTTL{Resource: resource}
	}
	for id, previous := range p.current {
		next := &cache.Snapshot{Resources: previous.Resources}
		next.Resources[types.Endpoint] = cache.Resources{Version: step, Items: p.assignments}
		p.current[id] = next
		check(p.snapshots.SetSnapshot(context.Background(), id, next))
	}
}

func (p *peer) handle(next command) answer {
	switch next.Op {
	case "start":
		p.delta = next.Mode == "delta"
		p.fill(next.Recording)
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		rpc := grpc.NewServer()
		discovery.RegisterAggregatedDiscoveryServiceServer(rpc, server.NewServer(context.Background(), p.cache(), nil))
		go func() { check(rpc.Serve(listener)) }()
		return answer{"address": listener.Addr().String()}
	case "prepare":
		_, p.changes[next.Step] = p.messages(next.Recording)
		return answer{}
	case "apply":
		at := nowMs()
		p.apply(next.Step)
		return answer{"at": at}
	}
	return answer{"error": "no such command: " + next.Op}
}
