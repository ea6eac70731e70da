// The benchmark's Go processes: `load`, the load generator, and `snapshot` and `linear`, servers on go-control-plane.
// Each takes a recording's path, reads one JSON command a line, and answers each with one JSON line.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// recording is what record.mjs writes: every proxy's encoded resources, and what each step makes of them.
type recording struct {
	Resources []struct {
		Type, Name string
		Value      []byte
	}
	Proxies []struct {
		ID        string
		Resources []int
	}
	Steps map[string][]struct {
		Resource int
		Value    []byte
	}
}

type command struct {
	Op, Step, Address, Mode, Type, CA string
	Steps, Tokens                     []string
	Node, Marker                      []byte
	From, Count, Receipts             int
}

type answer map[string]any

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func clockMs(clock int32) float64 {
	var now unix.Timespec
	check(unix.ClockGettime(clock, &now))
	return float64(now.Nano()) / float64(time.Millisecond)
}

// nowMs reads the clock behind Node's process.hrtime, so that times compare across processes.
func nowMs() float64 { return clockMs(unix.CLOCK_MONOTONIC) }

func main() {
	var recorded recording
	check(json.Unmarshal(must(os.ReadFile(os.Args[2])), &recorded))
	var handle func(command) answer
	if os.Args[1] == "load" {
		handle = (&load{recording: &recorded}).handle
	} else {
		handle = newPeer(&recorded, os.Args[1] == "linear").handle
	}
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next command
		err := in.Decode(&next)
		if err == io.EOF {
			return
		}
		check(err)
		if next.Op == "usage" {
			check(out.Encode(answer{"cpuMs": clockMs(unix.CLOCK_PROCESS_CPUTIME_ID)}))
		} else {
			check(out.Encode(handle(next)))
		}
	}
}
