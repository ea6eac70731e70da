package main

import (
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"strings"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	envoytype "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
)

const patience = time.Minute

// goal is a number of receipts to wait for: of resources that gain a marker, or with no marker, of whole configurations.
type goal struct {
	marker  string
	left    int
	reached chan float64
}

func (g *goal) count() {
	if g.left--; g.left == 0 {
		g.reached <- nowMs()
	}
}

func (g *goal) replaced(before, after *resource) {
	if g.marker != "" && strings.Contains(after.entry, g.marker) && !strings.Contains(before.entry, g.marker) {
		g.count()
	}
}

type load struct {
	// Guards all of this, and the proxies. The server needs a core, so the load would gain little from a second.
	sync.Mutex
	*catalog
	settings command
	secure   *tls.Config
	// The part of a node that all proxies have in common.
	build   []byte
	proxies []*proxy
	goal    *goal
	// How many responses have come, and when one last changed what a proxy holds.
	responses int
	changedAt float64
	// By type: how many resources have come to proxies that have resumed.
	resent map[string]int
	// Reused from one message to the next.
	scratch []byte
	entries [][]byte
}

// newLoad gives the proxies a few hundred extensions, since that list is most of what a server reads from an Envoy.
func newLoad() *load {
	version := &core.BuildVersion{Version: &envoytype.SemanticVersion{MajorNumber: 1, MinorNumber: 40}}
	node := &core.Node{UserAgentName: "envoy", UserAgentVersionType: &core.Node_UserAgentBuildVersion{UserAgentBuildVersion: version}}
	names := []string{"envoy.filters.udp_listener.udp_proxy", "envoy.filters.listener.original_dst", "envoy.filters.http.lua"}
	for index := range 300 {
		names = append(names, fmt.Sprint("envoy.filters.http.extension_", index))
	}
	for _, name := range names {
		node.Extensions = append(node.Extensions, &core.Extension{Name: name, Category: "envoy.filters.http", TypeUrls: []string{name + ".v3.Configuration"}})
	}
	return &load{catalog: newCatalog(), build: must(proto.Marshal(node))}
}

func (l *load) expect(marker []byte, receipts int) {
	l.goal = &goal{marker: string(marker), left: receipts, reached: make(chan float64, 1)}
	for _, p := range l.proxies {
		if p != nil {
			p.changed = nil
		}
	}
}

// wait releases the lock meanwhile, and gives up when the server has long sent nothing.
func (l *load) wait() answer {
	for reached, seen := l.goal.reached, -1; seen != l.responses; {
		seen = l.responses
		l.Unlock()
		select {
		case at := <-reached:
			l.Lock()
			return answer{"at": at}
		case <-time.After(patience):
			l.Lock()
		}
	}
	first := l.proxies[0]
	return answer{"error": fmt.Sprintf("still waiting for %d receipts; %s calls %d services, has all four resources of %d, and awaits %d",
		l.goal.left, first.id, l.settings.Calls, first.fewestHeld(), first.missing)}
}

// connect starts proxies all at once, each in place of any earlier one with its id, and waits until they are configured.
func (l *load) connect(from, count int) answer {
	l.expect(nil, count)
	started := nowMs()
	for offset := range count {
		index := (from + offset) % len(l.proxies)
		if previous := l.proxies[index]; previous != nil {
			check(previous.conn.Close())
		}
		p := &proxy{load: l, id: l.settings.Proxies[index].ID}
		p.delta = l.settings.Mode == "delta" || (l.settings.Mode == "mixed" && index%2 == 0)
		l.proxies[index] = p
		go l.run(p, l.settings.Proxies[index])
	}
	result := l.wait()
	result["started"] = started
	return result
}

// resume connects the disconnected proxies again, with what they hold, and waits until each has an answer about its listeners.
func (l *load) resume(address string) answer {
	l.expect(nil, len(l.proxies))
	l.settings.Address, l.resent = address, map[string]int{}
	started := nowMs()
	for index, previous := range l.proxies {
		p := &proxy{load: l, id: previous.id, delta: true, subscriptions: previous.subscriptions, listening: true, resumed: true}
		l.proxies[index] = p
		go l.run(p, l.settings.Proxies[index])
	}
	result := l.wait()
	result["started"] = started
	return result
}

func (l *load) run(p *proxy, self identity) {
	method := "StreamAggregatedResources"
	if p.delta {
		method = "DeltaAggregatedResources"
	}
	node := &core.Node{Id: p.id, Cluster: p.id}
	if self.Zone != "" {
		node.Locality = &core.Locality{Zone: self.Zone}
	}
	// As under an agent, a transparent proxy is also sent the mesh's names.
	metadata := map[string]any{"features": []any{"feature-meshloom-dns"}}
	if self.Dataplane != "" {
		metadata["dataplane.resource"] = self.Dataplane
	}
	node.Metadata = must(structpb.NewStruct(metadata))
	p.node = append(must(proto.Marshal(node)), l.build...)
	p.stream = dial(l.settings.Address, method, self.Token, l.secure)
	l.Lock()
	if p.resumed {
		p.resubscribe()
	} else {
		p.request(clusters)
	}
	l.Unlock()
	if err := p.run(p.receive); !errors.Is(err, net.ErrClosed) {
		log.Fatalf("%s: %v", p.id, err)
	}
}

// record describes the given resources of every proxy, for another server to send.
func (l *load) record(idsOf func(*proxy) []int32) recording {
	holders := make([]int, len(l.resources))
	for _, p := range l.proxies {
		for _, id := range idsOf(p) {
			holders[id]++
		}
	}
	made, positions := recording{Resources: []recorded{}, Own: map[string][]int{}}, make([]int, len(holders))
	for id, count := range holders {
		if r := l.resources[id]; count > 0 {
			positions[id] = len(made.Resources)
			made.Resources = append(made.Resources, recorded{typeURLs[r.kind], []byte(r.entry), count == len(l.proxies)})
		}
	}
	for _, p := range l.proxies {
		ids := idsOf(p)
		if len(ids) > 0 {
			made.Own[p.id] = []int{}
		}
		for _, id := range ids {
			if holders[id] < len(l.proxies) {
				made.Own[p.id] = append(made.Own[p.id], positions[id])
			}
		}
	}
	return made
}

// digests sums up what each of the named proxies holds, in a way that does not depend on the order.
func (l *load) digests(named []identity) answer {
	result := answer{}
	for _, p := range l.proxies {
		for _, each := range named {
			if each.ID != p.id {
				continue
			}
			sum := make([]byte, 32)
			for _, id := range p.heldIDs() {
				subtle.XORBytes(sum, sum, l.digestOf(l.resources[id]))
			}
			result[p.id] = sum
		}
	}
	return result
}

func (l *load) handle(next command) answer {
	l.Lock()
	defer l.Unlock()
	if next.Op != "wait" && l.goal != nil && l.goal.left < 0 {
		return answer{"error": fmt.Sprintf("the last step changed %d resources too many", -l.goal.left)}
	}
	switch next.Op {
	case "connect":
		l.settings, l.proxies = next, make([]*proxy, len(next.Proxies))
		if next.CA != "" {
			l.secure = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", NextProtos: []string{"h2"}}
			l.secure.RootCAs.AppendCertsFromPEM([]byte(next.CA))
		}
		return l.connect(0, len(l.proxies))
	case "reconnect":
		return l.connect(next.From, next.Count)
	case "disconnect":
		for _, p := range l.proxies {
			check(p.conn.Close())
		}
		return answer{}
	case "resume":
		return l.resume(next.Address)
	case "resent":
		return answer{"resent": l.resent}
	case "expect":
		l.expect(next.Marker, next.Receipts)
		return answer{}
	case "wait":
		return l.wait()
	case "lastChange":
		return answer{"at": l.changedAt}
	case "holdings":
		check(os.WriteFile(next.Path, must(json.Marshal(l.record((*proxy).heldIDs))), 0o600))
		return answer{}
	case "changes":
		return answer{"recording": l.record(func(p *proxy) []int32 { return p.changed })}
	case "digests":
		return l.digests(next.Proxies)
	}
	return answer{"error": "no such command: " + next.Op}
}
