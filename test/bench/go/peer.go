package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	sotw "github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

// peer is a way to use go-control-plane. It is handed messages, each of which is made once for all who hold it.
type peer interface {
	fill(held holdings, delta bool) cache.Cache
	// prepare returns a function that makes a change of assignments.
	prepare(step string, changed holdings) func()
}

// holdings has each proxy's resources, by kind.
type holdings map[string][kindCount][]types.Resource

func decodeAll(sent recording, delta bool) holdings {
	var shared []int
	kinds, messages := make([]int, len(sent.Resources)), make([]types.Resource, len(sent.Resources))
	for index, each := range sent.Resources {
		kinds[index] = slices.Index(typeURLs[:], each.Type)
		messages[index] = decode(kind(kinds[index]), each.Entry, delta)
		if each.Shared {
			shared = append(shared, index)
		}
	}
	all := holdings{}
	for id, own := range sent.Own {
		var held [kindCount][]types.Resource
		for _, index := range slices.Concat(shared, own) {
			held[kinds[index]] = append(held[kinds[index]], messages[index])
		}
		all[id] = held
	}
	return all
}

func listen(source cache.Cache) string {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	rpc := grpc.NewServer(grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second}))
	// Ordered ADS reads one channel for a stream, where the default selects among several by reflection.
	discovery.RegisterAggregatedDiscoveryServiceServer(rpc, server.NewServer(context.Background(), source, nil, sotw.WithOrderedADS()))
	go func() { check(rpc.Serve(listener)) }()
	return listener.Addr().String()
}

func rssMb() float64 {
	var size, pages int
	must(fmt.Sscan(string(must(os.ReadFile("/proc/self/statm"))), &size, &pages))
	return float64(pages*os.Getpagesize()) / 1e6
}

func serve(p peer) func(command) answer {
	delta, prepared := false, map[string]func(){}
	return func(next command) answer {
		switch next.Op {
		case "start":
			var sent recording
			check(json.Unmarshal(must(os.ReadFile(next.Path)), &sent))
			delta = next.Mode == "delta"
			address := listen(p.fill(decodeAll(sent, delta), delta))
			// So that no measure pays for collecting the recording.
			runtime.GC()
			return answer{"address": address}
		case "collect":
			runtime.GC()
			return answer{}
		case "release":
			// Twice, since a sync.Pool keeps its buffers through one collection.
			debug.FreeOSMemory()
			debug.FreeOSMemory()
			return answer{"rssMb": rssMb()}
		case "prepare":
			prepared[next.Step] = p.prepare(next.Step, decodeAll(next.Recording, delta))
			return answer{}
		case "apply":
			at := nowMs()
			prepared[next.Step]()
			delete(prepared, next.Step)
			return answer{"at": at}
		}
		return answer{"error": "no such command: " + next.Op}
	}
}
