package main

import (
	"log"
	"math/rand/v2"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// awaited stands in for the id of a resource that is asked for and has not come.
const awaited = -1

type subscription struct {
	// The ids of the resources, by the slots of their names.
	held  []int32
	count int
	// The slots of the names that it wants, of which the first `asked` have been in a request.
	wanted         []int32
	asked          int
	version, nonce []byte
}

func (s *subscription) entry(slot int32) *int32 {
	if lack := int(slot) + 1 - len(s.held); lack > 0 {
		s.held = append(s.held, make([]int32, lack)...)
	}
	return &s.held[slot]
}

// proxy asks for resources and acknowledges them in Envoy's order.
type proxy struct {
	*stream
	load          *load
	id            string
	node          []byte
	delta         bool
	subscriptions [kindCount]subscription
	// How many resources are awaited.
	missing                                 int
	warming, listening, configured, resumed bool
	// The resources that have changed in the present step.
	changed []int32
}

// request subscribes, or acknowledges the last response.
func (p *proxy) request(k kind) {
	s := &p.subscriptions[k]
	// Envoys that want the same names list them in the same order.
	fresh := s.wanted[s.asked:]
	slices.Sort(fresh)
	s.asked = len(s.wanted)
	message := p.load.scratch[:0]
	if p.delta {
		message = p.appendNode(field(message, 2, []byte(typeURLs[k])), 1)
		message = field(p.appendNames(message, k, fresh), 6, s.nonce)
		s.nonce = nil
	} else {
		message = p.appendNames(p.appendNode(field(message, 1, s.version), 2), k, s.wanted)
		message = field(field(message, 4, []byte(typeURLs[k])), 5, s.nonce)
	}
	p.send(message)
	p.load.scratch = message
}

// resubscribe opens a new delta stream as Envoy does: a request for every type at once, with every name that it wants,
// and the version of all that it holds. Those are in a protobuf map, whose order differs from one Envoy to the next.
func (p *proxy) resubscribe() {
	for k, s := range p.subscriptions {
		if s.count == 0 {
			continue
		}
		message := p.appendNode(field(p.load.scratch[:0], 2, []byte(typeURLs[k])), 1)
		message = p.appendNames(message, kind(k), s.wanted)
		for _, slot := range rand.Perm(len(s.held)) {
			if id := s.held[slot]; id > 0 {
				message = field(message, 5, p.load.versionOf(p.load.resources[id]))
			}
		}
		p.send(message)
		p.load.scratch = message
	}
}

func (p *proxy) appendNode(message []byte, number protowire.Number) []byte {
	if p.node != nil {
		message, p.node = field(message, number, p.node), nil
	}
	return message
}

func (p *proxy) appendNames(message []byte, k kind, slots []int32) []byte {
	for _, slot := range slots {
		message = field(message, 3, p.load.names[k][slot])
	}
	return message
}

func (p *proxy) want(reference name) {
	s := &p.subscriptions[reference.kind]
	if entry := s.entry(reference.slot); *entry == 0 {
		*entry, s.wanted = awaited, append(s.wanted, reference.slot)
		p.missing++
	}
}

// hold reports whether the resource is news to the proxy.
func (p *proxy) hold(r *resource) bool {
	s := &p.subscriptions[r.kind]
	entry := s.entry(r.slot)
	before := *entry
	if before == r.id {
		return false
	}
	*entry = r.id
	if before == awaited {
		p.missing--
	}
	if before <= 0 {
		s.count++
	}
	for _, reference := range r.references {
		p.want(reference)
	}
	if p.configured {
		p.changed = append(p.changed, r.id)
		p.load.goal.replaced(p.load.resources[max(before, 0)], r)
	}
	return true
}

// read takes in a response, and returns its kind.
func (p *proxy) read(response []byte) kind {
	var header [6][]byte
	entries, removes := p.load.entries[:0], false
	fields(response, func(number protowire.Number, value []byte) {
		if number == 2 {
			entries = append(entries, value)
		} else if number < 6 {
			header[number] = value
		} else if number == 6 && p.delta {
			removes = true
		}
	})
	p.load.entries = entries
	k := kind(slices.Index(typeURLs[:], string(header[4])))
	s, news := &p.subscriptions[k], false
	s.version, s.nonce = append(s.version[:0], header[1]...), slices.Clone(header[5])
	for _, entry := range entries {
		news = p.hold(p.load.intern(k, entry, p.delta)) || news
	}
	if removes || (!p.delta && (k == clusters || k == listeners) && len(entries) < s.count) {
		log.Fatalf("%s lost a %s, which no step of the benchmark calls for", p.id, typeURLs[k])
	}
	if p.resumed && len(entries) > 0 {
		p.load.resent[typeURLs[k]] += len(entries)
	}
	if p.load.responses++; news {
		p.load.changedAt = nowMs()
	}
	return k
}

func (p *proxy) receive(response []byte) {
	p.load.Lock()
	defer p.load.Unlock()
	k := p.read(response)
	for _, other := range []kind{endpoints, routes, secrets} {
		if s := &p.subscriptions[other]; s.asked < len(s.wanted) {
			p.request(other)
		}
	}
	// Envoy holds back its ACK of clusters until they are warm, and asks for listeners only after the first.
	if k == clusters {
		p.warming = true
	} else {
		p.request(k)
	}
	if p.warming && p.isWarm() {
		p.warming = false
		p.request(clusters)
		if !p.listening {
			p.listening = true
			p.request(listeners)
		}
	}
	if !p.configured && p.missing == 0 && p.fewestHeld() >= p.load.settings.Calls && (!p.resumed || k == listeners) {
		p.configured = true
		p.load.goal.count()
	}
}

func (p *proxy) isWarm() bool {
	s := &p.subscriptions
	return s[endpoints].count >= len(s[endpoints].wanted) && (p.listening || p.missing == 0)
}

func (p *proxy) fewestHeld() int {
	s := &p.subscriptions
	return min(s[clusters].count, s[endpoints].count, s[listeners].count, s[routes].count)
}

// heldIDs lists all that the proxy holds.
func (p *proxy) heldIDs() (ids []int32) {
	for _, s := range p.subscriptions {
		for _, id := range s.held {
			if id > 0 {
				ids = append(ids, id)
			}
		}
	}
	return ids
}
