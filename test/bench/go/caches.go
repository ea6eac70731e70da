package main

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
)

func snapshotOf(held [kindCount][]types.Resource, kinds ...kind) *cache.Snapshot {
	byType := map[string][]types.Resource{}
	for _, k := range kinds {
		byType[typeURLs[k]] = held[k]
	}
	return must(cache.NewSnapshot("initial", byType))
}

// snapshotPeer keeps everything in a snapshot for each node. It serves a mesh in which all have the same assignments,
// and a change gives a new version to those alone.
type snapshotPeer struct {
	snapshots   cache.SnapshotCache
	current     map[string]*cache.Snapshot
	assignments map[string]types.ResourceWithTTL
}

func (p *snapshotPeer) fill(all holdings, _ bool) cache.Cache {
	p.snapshots = cache.NewSnapshotCache(true, cache.IDHash{}, nil, cache.WithReuseUnchangedResources())
	p.current = map[string]*cache.Snapshot{}
	for id, held := range all {
		p.current[id] = snapshotOf(held, clusters, endpoints, listeners, routes)
		p.assignments = p.current[id].Resources[types.Endpoint].Items
		check(p.snapshots.SetSnapshot(context.Background(), id, p.current[id]))
	}
	return p.snapshots
}

func (p *snapshotPeer) prepare(step string, changed holdings) func() {
	updates := slices.Collect(maps.Values(changed))[0][endpoints]
	return func() {
		p.assignments = maps.Clone(p.assignments)
		for _, each := range updates {
			p.assignments[cache.GetResourceName(each)] = types.ResourceWithTTL{Resource: each}
		}
		for id, previous := range p.current {
			next := &cache.Snapshot{Resources: previous.Resources}
			next.Resources[types.Endpoint] = cache.Resources{Version: step, Items: p.assignments}
			p.current[id] = next
			check(p.snapshots.SetSnapshot(context.Background(), id, next))
		}
	}
}

// linearPeer is a MuxCache. What proxies ask for by name is in as few LinearCaches as their differences allow: one
// for all of a type, or for assignments that prefer the caller's zone, one for each zone. Clusters and listeners are
// asked for by wildcard, and each proxy has some of its own, so they are in a snapshot for each node.
type linearPeer struct {
	mux cache.MuxCache
	// By node and type: the key of its cache in the mux. The snapshots' key is "".
	keys map[[2]string]string
}

type byName = map[string]types.Resource

func (p *linearPeer) fill(all holdings, delta bool) cache.Cache {
	p.keys = map[[2]string]string{}
	p.mux = cache.MuxCache{
		Classify:      func(r *cache.Request) string { return p.keys[[2]string{r.Node.Id, r.TypeUrl}] },
		ClassifyDelta: func(r *cache.DeltaRequest) string { return p.keys[[2]string{r.Node.Id, r.TypeUrl}] },
		Caches:        map[string]cache.Cache{"": wildcards(all, delta)},
	}
	for _, k := range []kind{endpoints, routes, secrets} {
		var groups []byName
		for id, held := range all {
			// It joins the first group that has nothing else under any of its names.
			at := slices.IndexFunc(groups, func(group byName) bool {
				return !slices.ContainsFunc(held[k], func(own types.Resource) bool {
					other := group[cache.GetResourceName(own)]
					return other != nil && other != own
				})
			})
			if at < 0 {
				at, groups = len(groups), append(groups, byName{})
			}
			for _, own := range held[k] {
				groups[at][cache.GetResourceName(own)] = own
			}
			p.keys[[2]string{id, typeURLs[k]}] = fmt.Sprint(k, at)
		}
		for at, group := range groups {
			p.mux.Caches[fmt.Sprint(k, at)] = cache.NewLinearCache(typeURLs[k], cache.WithInitialResources(group))
		}
	}
	return &p.mux
}

// wildcards hashes each distinct message beforehand. Left to itself, the cache would hash it again for every node.
func wildcards(all holdings, delta bool) cache.Cache {
	snapshots, hashes := cache.NewSnapshotCache(true, cache.IDHash{}, nil), map[types.Resource]string{}
	versionsOf := func(messages []types.Resource) map[string]string {
		versions := make(map[string]string, len(messages))
		for _, each := range messages {
			if hashes[each] == "" {
				hashes[each] = cache.HashResource(must(cache.MarshalResource(each)))
			}
			versions[cache.GetResourceName(each)] = hashes[each]
		}
		return versions
	}
	for id, held := range all {
		snapshot := snapshotOf(held, clusters, listeners)
		if delta {
			snapshot.VersionMap = map[string]map[string]string{
				typeURLs[clusters]: versionsOf(held[clusters]), typeURLs[listeners]: versionsOf(held[listeners]),
			}
		}
		check(snapshots.SetSnapshot(context.Background(), id, snapshot))
	}
	return snapshots
}

func (p *linearPeer) prepare(_ string, changed holdings) func() {
	updates := map[*cache.LinearCache]byName{}
	for id, held := range changed {
		for _, each := range held[endpoints] {
			linear := p.mux.Caches[p.keys[[2]string{id, typeURLs[endpoints]}]].(*cache.LinearCache)
			if updates[linear] == nil {
				updates[linear] = byName{}
			}
			updates[linear][cache.GetResourceName(each)] = each
		}
	}
	return func() {
		for linear, resources := range updates {
			check(linear.UpdateResources(resources, nil))
		}
	}
}
