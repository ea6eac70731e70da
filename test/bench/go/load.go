package main

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/protobuf/proto"
)

// goal is a number of receipts to wait for: of resources that hold a marker, or with no type, of whole configurations.
type goal struct {
	typeURL string
	marker  []byte
	left    atomic.Int64
	reached chan float64
}

func (g *goal) count(receipts int) {
	if receipts > 0 && g.left.Add(-int64(receipts)) == 0 {
		g.reached <- nowMs()
	}
}

type load struct {
	*recording
	settings command
	secure   *tls.Config
	proxies  []*proxy
	goal     atomic.Pointer[goal]
}

func (l *load) expect(typeURL string, marker []byte, receipts int) {
	next := &goal{typeURL: typeURL, marker: marker, reached: make(chan float64, 1)}
	next.left.Store(int64(receipts))
	l.goal.Store(next)
}

func (l *load) wait(result answer) answer {
	select {
	case result["at"] = <-l.goal.Load().reached:
		return result
	case <-time.After(2 * time.Minute):
		return answer{"error": fmt.Sprintf("still waiting for %d receipts", l.goal.Load().left.Load())}
	}
}

// connect starts proxies all at once, each in place of any earlier one with its id, and waits until they are configured.
func (l *load) connect(from, count int) answer {
	l.expect("", nil, count)
	started := nowMs()
	for index := from; index < from+count; index++ {
		if previous := l.proxies[index]; previous != nil {
			check(previous.conn.Close())
		}
		p := &proxy{load: l, id: l.Proxies[index].ID, subscriptions: map[string]*subscription{}}
		p.delta = l.settings.Mode == "delta" || (l.settings.Mode == "mixed" && index%2 == 0)
		l.proxies[index] = p
		go func() {
			method, token := "StreamAggregatedResources", ""
			if p.delta {
				method = "DeltaAggregatedResources"
			}
			if l.settings.Tokens != nil {
				token = l.settings.Tokens[index]
			}
			p.node = append(field(field(nil, 1, []byte(p.id)), 2, []byte(p.id)), l.settings.Node...)
			p.stream = dial(l.settings.Address, method, token, l.secure)
			p.request(clustersURL)
			if err := p.run(p.receive); !errors.Is(err, net.ErrClosed) {
				log.Fatalf("%s: %v", p.id, err)
			}
		}()
	}
	return l.wait(answer{"started": started})
}

// verify compares all that every proxy holds with the recording, after the given steps.
func (l *load) verify(steps []string) error {
	changed := map[int][]byte{}
	for _, step := range steps {
		for _, change := range l.Steps[step] {
			changed[change.Resource] = change.Value
		}
	}
	for index, p := range l.proxies {
		p.catchUp()
		if err := l.compare(p, l.Proxies[index].Resources, changed); err != nil {
			return err
		}
	}
	return nil
}

func (l *load) compare(p *proxy, expected []int, changed map[int][]byte) error {
	p.state.Lock()
	defer p.state.Unlock()
	held := 0
	for _, s := range p.subscriptions {
		held += len(s.held)
	}
	if held != len(expected) {
		return fmt.Errorf("%s holds %d resources, not %d", p.id, held, len(expected))
	}
	for _, index := range expected {
		resource := l.Resources[index]
		if value, ok := changed[index]; ok {
			resource.Value = value
		}
		value := p.subscription(resource.Type).held[resource.Name]
		// Keys are random, so a secret need only be there.
		if value == nil || (resource.Type != secretsURL && !sameMessage(resource.Type, value, resource.Value)) {
			return fmt.Errorf("%s has the wrong %s %s", p.id, resource.Type, resource.Name)
		}
	}
	return nil
}

// sameMessage allows for go-control-plane, which encodes a message again and may order its fields otherwise.
func sameMessage(typeURL string, a, b []byte) bool {
	if bytes.Equal(a, b) {
		return true
	}
	pair := [2]string{string(a), string(b)}
	if !equalPairs[pair] {
		equalPairs[pair] = proto.Equal(message(typeURL, a), message(typeURL, b))
	}
	return equalPairs[pair]
}

var equalPairs = map[[2]string]bool{}

func (l *load) handle(next command) answer {
	switch next.Op {
	case "connect":
		l.settings, l.proxies = next, make([]*proxy, len(l.Proxies))
		if next.CA != "" {
			l.secure = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", NextProtos: []string{"h2"}}
			l.secure.RootCAs.AppendCertsFromPEM([]byte(next.CA))
		}
		return l.connect(0, len(l.proxies))
	case "reconnect":
		return l.connect(next.From, next.Count)
	case "expect":
		for _, p := range l.proxies {
			p.catchUp()
		}
		l.expect(next.Type, next.Marker, next.Receipts)
		return answer{}
	case "wait":
		return l.wait(answer{})
	case "verify":
		if err := l.verify(next.Steps); err != nil {
			return answer{"error": err.Error()}
		}
		return answer{}
	}
	return answer{"error": "no such command: " + next.Op}
}
