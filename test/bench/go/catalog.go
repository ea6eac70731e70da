package main

import (
	"bytes"
	"crypto/sha256"

	// So that `decode` knows a Secret.
	_ "github.com/envoyproxy/go-control-plane/envoy/extensions/transport_sockets/tls/v3"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
)

// kind is a type of resource.
type kind int

const (
	clusters kind = iota
	endpoints
	listeners
	routes
	secrets
	kindCount
)

var typeURLs = [kindCount]string{
	"type.googleapis.com/envoy.config.cluster.v3.Cluster",
	"type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment",
	"type.googleapis.com/envoy.config.listener.v3.Listener",
	"type.googleapis.com/envoy.config.route.v3.RouteConfiguration",
	"type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret",
}

// name is a resource's name, as its position among the names of its kind.
type name struct {
	kind kind
	slot int32
}

type resource struct {
	name
	id int32
	// The bytes of its entry in a response's `resources`.
	entry string
	delta bool
	// What a proxy must ask for once it has this.
	references      []name
	digest, version []byte
}

// catalog keeps each distinct name and resource once. A proxy holds only their numbers, and a resource that any proxy
// has had costs the next one a look-up. That is what lets one process stand in for millions of held resources.
type catalog struct {
	names   [kindCount][][]byte
	slots   [kindCount]map[string]int32
	byEntry map[string]*resource
	// By id. Id 0 stands for no resource.
	resources []*resource
}

func newCatalog() *catalog {
	c := &catalog{byEntry: map[string]*resource{}, resources: []*resource{{}}}
	for k := range c.slots {
		c.slots[k] = map[string]int32{}
	}
	return c
}

func (c *catalog) internName(k kind, text []byte) name {
	slot, known := c.slots[k][string(text)]
	if !known {
		slot = int32(len(c.names[k]))
		c.slots[k][string(text)], c.names[k] = slot, append(c.names[k], bytes.Clone(text))
	}
	return name{k, slot}
}

// valueOf returns the encoded resource within an entry.
func valueOf(entry []byte, delta bool) []byte {
	if delta {
		return at(entry, 2, 2)
	}
	return at(entry, 2)
}

func (c *catalog) intern(k kind, entry []byte, delta bool) *resource {
	if known := c.byEntry[string(entry)]; known != nil {
		return known
	}
	value := valueOf(entry, delta)
	r := &resource{name: c.internName(k, at(value, 1)), id: int32(len(c.resources)), entry: string(entry), delta: delta}
	visitReferences(k, value, func(k kind, text []byte) { r.references = append(r.references, c.internName(k, text)) })
	c.byEntry[r.entry], c.resources = r, append(c.resources, r)
	return r
}

func visitReferences(k kind, value []byte, visit func(kind, []byte)) {
	// Follows a TransportSocket to its CommonTlsContext, and that to its SDS names.
	socket := func(socket []byte) {
		for _, path := range [][]protowire.Number{{6, 1}, {7, 1}, {8, 2, 1}} {
			each(at(socket, 3, 2, 1), func(text []byte) { visit(secrets, text) }, path...)
		}
	}
	chain := func(chain []byte) {
		each(chain, func(filter []byte) {
			if bytes.HasSuffix(at(filter, 1), []byte("HttpConnectionManager")) {
				each(filter, func(text []byte) { visit(routes, text) }, 2, 3, 2) // rds.route_config_name
			}
		}, 3, 4) // filters.typed_config
		each(chain, socket, 6) // transport_socket
	}
	switch k {
	case clusters:
		each(value, func([]byte) { visit(endpoints, at(value, 1)) }, 3) // eds_cluster_config
		each(value, socket, 24)                                         // transport_socket
		each(value, socket, 43, 3)                                      // transport_socket_matches
	case listeners:
		each(value, chain, 3)  // filter_chains
		each(value, chain, 25) // default_filter_chain
	}
}

func decode(k kind, entry []byte, delta bool) proto.Message {
	return must((&anypb.Any{TypeUrl: typeURLs[k], Value: valueOf(entry, delta)}).UnmarshalNew())
}

// versionOf returns the resource's entry in `initial_resource_versions`.
func (c *catalog) versionOf(r *resource) []byte {
	if r.version == nil {
		r.version = field(field(nil, 1, c.names[r.kind][r.slot]), 2, at([]byte(r.entry), 1))
	}
	return r.version
}

// digestOf is the same for equal messages, whatever the xDS mode, and whoever encoded them.
func (c *catalog) digestOf(r *resource) []byte {
	if r.digest == nil {
		// Keys are random, so of a secret only the name counts.
		content := c.names[r.kind][r.slot]
		if r.kind != secrets {
			content = must(proto.MarshalOptions{Deterministic: true}.Marshal(decode(r.kind, []byte(r.entry), r.delta)))
		}
		sum := sha256.Sum256(content)
		r.digest = sum[:]
	}
	return r.digest
}
