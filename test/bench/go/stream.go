package main

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

const (
	window    = 16 << 20
	frameSize = 16 << 10
	// As in the bootstrap that Meshloom writes.
	pingInterval = 15 * time.Second
)

// stream is one gRPC call on a connection of its own, in bare HTTP/2 frames: one goroutine, and one write for each read.
type stream struct {
	conn   net.Conn
	reader *bufio.Reader
	writer *bufio.Writer
	framer *http2.Framer
	// Guards writing, which the ping's timer does too.
	mutex                                   sync.Mutex
	queued                                  []byte
	partial                                 *bytes.Buffer
	connWindow, streamWindow, initialWindow int
	consumed                                uint32
}

func dial(address, method, token string, secure *tls.Config) *stream {
	conn, scheme := must(net.Dial("tcp", address)), "http"
	if secure != nil {
		conn, scheme = tls.Client(conn, secure), "https"
	}
	s := &stream{conn: conn, reader: bufio.NewReaderSize(conn, 32<<10), writer: bufio.NewWriterSize(conn, 32<<10)}
	s.connWindow, s.streamWindow, s.initialWindow = 65535, 65535, 65535
	s.framer = http2.NewFramer(s.writer, s.reader)
	s.framer.SetReuseFrames()
	headers := [][2]string{
		{":method", "POST"}, {":scheme", scheme}, {":authority", address},
		{":path", "/envoy.service.discovery.v3.AggregatedDiscoveryService/" + method},
		{"content-type", "application/grpc"}, {"te", "trailers"},
	}
	if token != "" {
		headers = append(headers, [2]string{"authorization", "Bearer " + token})
	}
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, header := range headers {
		check(encoder.WriteField(hpack.HeaderField{Name: header[0], Value: header[1]}))
	}
	must(s.writer.WriteString(http2.ClientPreface))
	check(s.framer.WriteSettings(http2.Setting{ID: http2.SettingInitialWindowSize, Val: window}))
	check(s.framer.WriteWindowUpdate(0, window))
	check(s.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: 1, BlockFragment: block.Bytes(), EndHeaders: true}))
	return s
}

func (s *stream) send(message []byte) {
	s.queued = append(binary.BigEndian.AppendUint32(append(s.queued, 0), uint32(len(message))), message...)
}

// flush leaves write errors in the writer, which reports the first.
func (s *stream) flush() error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	rest := s.queued
	for {
		size := min(len(rest), frameSize, s.connWindow, s.streamWindow)
		if size <= 0 {
			break
		}
		_ = s.framer.WriteData(1, false, rest[:size])
		rest, s.connWindow, s.streamWindow = rest[size:], s.connWindow-size, s.streamWindow-size
	}
	s.queued = append(s.queued[:0], rest...)
	return s.writer.Flush()
}

func (s *stream) ping() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.framer.WritePing(false, [8]byte{}) == nil && s.writer.Flush() == nil {
		time.AfterFunc(pingInterval, s.ping)
	}
}

// run passes on each message, which the receiver must not keep, until the call or the connection ends.
func (s *stream) run(receive func([]byte)) error {
	// Spread out, as in a mesh whose proxies started at different times, so that no one measure meets them all.
	time.AfterFunc(pingInterval/2+rand.N(pingInterval), s.ping)
	for {
		if s.reader.Buffered() == 0 {
			if err := s.flush(); err != nil {
				return err
			}
		}
		frame, err := s.framer.ReadFrame()
		if err == nil {
			err = s.handle(frame, receive)
		}
		if err != nil {
			return err
		}
	}
}

func (s *stream) handle(frame http2.Frame, receive func([]byte)) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	switch frame := frame.(type) {
	case *http2.DataFrame:
		s.take(frame.Data(), receive)
		if s.consumed += frame.Length; s.consumed > window/2 {
			_ = s.framer.WriteWindowUpdate(0, s.consumed)
			_ = s.framer.WriteWindowUpdate(1, s.consumed)
			s.consumed = 0
		}
	case *http2.WindowUpdateFrame:
		if frame.StreamID == 0 {
			s.connWindow += int(frame.Increment)
		} else {
			s.streamWindow += int(frame.Increment)
		}
	case *http2.SettingsFrame:
		if size, ok := frame.Value(http2.SettingInitialWindowSize); ok {
			s.streamWindow, s.initialWindow = s.streamWindow+int(size)-s.initialWindow, int(size)
		}
		if !frame.IsAck() {
			return s.framer.WriteSettingsAck()
		}
	case *http2.PingFrame:
		if !frame.IsAck() {
			return s.framer.WritePing(true, frame.Data)
		}
	case *http2.HeadersFrame:
		if frame.StreamEnded() {
			trailers, _ := hpack.NewDecoder(4096, nil).DecodeFull(frame.HeaderBlockFragment())
			return fmt.Errorf("the server ended the call: %v", trailers)
		}
	case *http2.RSTStreamFrame, *http2.GoAwayFrame:
		return fmt.Errorf("the server sent %v", frame)
	}
	return nil
}

// Buffers for messages that span frames. Few connections are in mid-message at once, so they share these.
var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// messageSize includes the gRPC header, which is all that it can count until that has come.
func messageSize(data []byte) int {
	if len(data) < 5 {
		return 5
	}
	return 5 + int(binary.BigEndian.Uint32(data[1:]))
}

func (s *stream) take(data []byte, receive func([]byte)) {
	if s.partial != nil {
		s.partial.Write(data)
		data = s.partial.Bytes()
	}
	rest := data
	for size := messageSize(rest); size <= len(rest); size = messageSize(rest) {
		receive(rest[5:size])
		rest = rest[size:]
	}
	if s.partial != nil {
		s.partial.Next(len(data) - len(rest))
	} else if len(rest) > 0 {
		s.partial = buffers.Get().(*bytes.Buffer)
		s.partial.Grow(messageSize(rest))
		s.partial.Write(rest)
	}
	if s.partial != nil && s.partial.Len() == 0 {
		s.partial.Reset()
		buffers.Put(s.partial)
		s.partial = nil
	}
}
