package main

import (
	"context"
	"log"
	"maps"
	"net"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/anypb"
)

// peer serves a mesh in which every proxy has the same assignments, as cheaply as go-control-plane allows:
// messages are made beforehand and shared, and a change gives a new version to the assignments alone.
type peer struct {
	*recording
	snapshots   cache.SnapshotCache
	linear      *cache.LinearCache
	current     map[string]*cache.Snapshot
	assignments map[string]types.ResourceWithTTL
	changes     map[string]map[string]types.Resource
}

func message(typeURL string, value []byte) types.Resource {
	return must((&anypb.Any{TypeUrl: typeURL, Value: value}).UnmarshalNew())
}

func newPeer(recorded *recording, linear bool) *peer {
	p := &peer{
		recording:   recorded,
		snapshots:   cache.NewSnapshotCache(true, cache.IDHash{}, nil, cache.WithReuseUnchangedResources()),
		current:     map[string]*cache.Snapshot{},
		assignments: map[string]types.ResourceWithTTL{},
		changes:     map[string]map[string]types.Resource{},
	}
	messages := make([]types.Resource, len(p.Resources))
	initial := map[string]types.Resource{}
	for index, resource := range p.Resources {
		messages[index] = message(resource.Type, resource.Value)
		if resource.Type == endpointsURL {
			initial[resource.Name] = messages[index]
			p.assignments[resource.Name] = types.ResourceWithTTL{Resource: messages[index]}
		}
	}
	for _, proxy := range p.Proxies {
		byType := map[string][]types.Resource{}
		for _, index := range proxy.Resources {
			byType[p.Resources[index].Type] = append(byType[p.Resources[index].Type], messages[index])
		}
		if len(byType[endpointsURL]) != len(initial) {
			log.Fatalf("%s does not have every assignment", proxy.ID)
		}
		p.current[proxy.ID] = must(cache.NewSnapshot("initial", byType))
		check(p.snapshots.SetSnapshot(context.Background(), proxy.ID, p.current[proxy.ID]))
	}
	for step, changes := range p.Steps {
		p.changes[step] = map[string]types.Resource{}
		for _, change := range changes {
			p.changes[step][p.Resources[change.Resource].Name] = message(endpointsURL, change.Value)
		}
	}
	if linear {
		p.linear = cache.NewLinearCache(endpointsURL, cache.WithInitialResources(initial))
	}
	return p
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
			endpointsURL: p.linear, clustersURL: p.snapshots, listenersURL: p.snapshots, routesURL: p.snapshots,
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
		listener := must(net.Listen("tcp", "127.0.0.1:0"))
		rpc := grpc.NewServer()
		discovery.RegisterAggregatedDiscoveryServiceServer(rpc, server.NewServer(context.Background(), p.cache(), nil))
		go func() { check(rpc.Serve(listener)) }()
		return answer{"address": listener.Addr().String()}
	case "apply":
		at := nowMs()
		p.apply(next.Step)
		return answer{"at": at}
	}
	return answer{"error": "no such command: " + next.Op}
}
