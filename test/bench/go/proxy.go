package main

import (
	"bytes"
	"log"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
)

const (
	clustersURL  = "type.googleapis.com/envoy.config.cluster.v3.Cluster"
	endpointsURL = "type.googleapis.com/envoy.config.endpoint.v3.ClusterLoadAssignment"
	listenersURL = "type.googleapis.com/envoy.config.listener.v3.Listener"
	routesURL    = "type.googleapis.com/envoy.config.route.v3.RouteConfiguration"
	secretsURL   = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret"
)

// fields visits a message's length-delimited fields.
func fields(message []byte, visit func(protowire.Number, []byte)) {
	for len(message) > 0 {
		number, kind, size := protowire.ConsumeTag(message)
		message = message[size:]
		if kind == protowire.BytesType {
			var value []byte
			value, size = protowire.ConsumeBytes(message)
			visit(number, value)
		} else {
			size = protowire.ConsumeFieldValue(number, kind, message)
		}
		message = message[size:]
	}
}

// each visits whatever lies at a path of field numbers.
func each(message []byte, visit func([]byte), path ...protowire.Number) {
	fields(message, func(number protowire.Number, value []byte) {
		if number == path[0] && len(path) == 1 {
			visit(value)
		} else if number == path[0] {
			each(value, visit, path[1:]...)
		}
	})
}

func at(message []byte, path ...protowire.Number) (found []byte) {
	each(message, func(value []byte) { found = value }, path...)
	return found
}

func field(to []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), value)
}

type subscription struct {
	// By name. A name that is asked for and has not come has no bytes.
	held map[string][]byte
	// Encoded: every name, and in delta those not yet asked for.
	names, added   []byte
	version, nonce []byte
	unread         [][]byte
}

// proxy asks for resources in Envoy's order. While it starts it reads the names that it must ask for; later it only
// looks for a marker, and leaves responses unread until it is asked what it holds.
type proxy struct {
	*stream
	load          *load
	id            string
	node          []byte
	delta         bool
	subscriptions map[string]*subscription
	// Guards `subscriptions`.
	state               sync.Mutex
	missing             int
	warming, configured bool
}

func (p *proxy) subscription(typeURL string) *subscription {
	if p.subscriptions[typeURL] == nil {
		p.subscriptions[typeURL] = &subscription{held: map[string][]byte{}}
	}
	return p.subscriptions[typeURL]
}

// request subscribes, or acknowledges the last response.
func (p *proxy) request(typeURL string) {
	s := p.subscription(typeURL)
	if p.delta {
		p.send(field(nil, 2, []byte(typeURL)), p.takeNode(1), s.added, field(nil, 6, s.nonce))
	} else {
		p.send(field(nil, 1, s.version), p.takeNode(2), s.names, field(field(nil, 4, []byte(typeURL)), 5, s.nonce))
	}
	s.added = nil
}

func (p *proxy) takeNode(number protowire.Number) (node []byte) {
	if p.node != nil {
		node, p.node = field(nil, number, p.node), nil
	}
	return node
}

func (p *proxy) want(typeURL string, name []byte) {
	s := p.subscription(typeURL)
	if _, known := s.held[string(name)]; !known {
		s.held[string(name)] = nil
		s.names, s.added = field(s.names, 3, name), field(s.added, 3, name)
		p.missing++
	}
}

// wantSecrets follows a TransportSocket to its CommonTlsContext, and that to its SDS names.
func (p *proxy) wantSecrets(socket []byte) {
	for _, path := range [][]protowire.Number{{6, 1}, {7, 1}, {8, 2, 1}} {
		each(at(socket, 3, 2, 1), func(name []byte) { p.want(secretsURL, name) }, path...)
	}
}

func (p *proxy) wantReferences(typeURL string, resource []byte) {
	if typeURL == clustersURL {
		each(resource, func([]byte) { p.want(endpointsURL, at(resource, 1)) }, 3) // eds_cluster_config
		each(resource, p.wantSecrets, 24)                                         // transport_socket
	} else if typeURL == listenersURL {
		each(resource, func(filter []byte) {
			if bytes.HasSuffix(at(filter, 1), []byte("HttpConnectionManager")) {
				p.want(routesURL, at(filter, 2, 3, 2)) // rds.route_config_name
			}
		}, 3, 3, 4) // filter_chains.filters.typed_config
		each(resource, p.wantSecrets, 3, 6) // filter_chains.transport_socket
	}
}

func (p *proxy) resources(response []byte, visit func([]byte)) {
	if p.delta {
		each(response, visit, 2, 2, 2)
	} else {
		each(response, visit, 2, 2)
	}
}

func (p *proxy) read(typeURL string, response []byte) {
	s := p.subscription(typeURL)
	if p.delta {
		each(response, func(name []byte) { delete(s.held, string(name)) }, 6)
	} else if typeURL == clustersURL || typeURL == listenersURL {
		clear(s.held)
	}
	p.resources(response, func(resource []byte) {
		name := string(at(resource, 1))
		if held, wanted := s.held[name]; wanted && held == nil {
			p.missing--
		}
		s.held[name] = resource
		p.wantReferences(typeURL, resource)
	})
}

func (p *proxy) catchUp() {
	p.state.Lock()
	defer p.state.Unlock()
	for typeURL, s := range p.subscriptions {
		for _, response := range s.unread {
			p.read(typeURL, response)
		}
		s.unread = nil
	}
}

func (p *proxy) receive(response []byte) {
	p.state.Lock()
	defer p.state.Unlock()
	var header [6][]byte
	fields(response, func(number protowire.Number, value []byte) {
		if number < 6 {
			header[number] = value
		}
	})
	typeURL := string(header[4])
	s := p.subscriptions[typeURL]
	if s == nil {
		log.Fatalf("%s was sent %s, which it did not ask for", p.id, typeURL)
	}
	s.version, s.nonce = header[1], header[5]
	if !p.configured || typeURL == clustersURL || typeURL == listenersURL {
		p.start(typeURL, response)
		return
	}
	s.unread = append(s.unread, response)
	p.request(typeURL)
	if goal := p.load.goal.Load(); goal.typeURL == typeURL {
		found := 0
		p.resources(response, func(resource []byte) {
			if bytes.Contains(resource, goal.marker) {
				found++
			}
		})
		goal.count(found)
	}
}

func (p *proxy) start(typeURL string, response []byte) {
	p.read(typeURL, response)
	for _, other := range []string{endpointsURL, routesURL, secretsURL} {
		if s := p.subscriptions[other]; s != nil && s.added != nil {
			p.request(other)
		}
	}
	// Envoy holds back its ACK of the first clusters until they are warm, and only then asks for listeners.
	listeners := p.subscriptions[listenersURL]
	if typeURL == clustersURL && listeners == nil {
		p.warming = true
	} else {
		p.request(typeURL)
	}
	if p.missing > 0 {
		return
	}
	if p.warming {
		p.warming = false
		p.request(clustersURL)
		p.request(listenersURL)
	} else if !p.configured && listeners != nil && listeners.nonce != nil {
		p.configured = true
		p.load.goal.Load().count(1)
	}
}
