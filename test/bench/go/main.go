// The benchmark's Go processes: `load`, the load generator, and `snapshot` and `linear`, servers on go-control-plane.
// Each reads one JSON command a line, and answers each with one JSON line.
package main

import (
	"encoding/json"
	"io"
	"log"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// recording is what proxies were sent by Meshloom, at the start or in one step. The other servers send the same.
type recording struct {
	Resources []recorded `json:"resources"`
	// By each proxy that was sent any: the positions of its resources, other than those that are shared.
	Own map[string][]int `json:"own"`
}

type recorded struct {
	Type  string `json:"type"`
	Entry []byte `json:"entry"`
	// Whether every proxy has it.
	Shared bool `json:"shared"`
}

type identity struct{ ID, Zone, Token, Dataplane string }

type command struct {
	Op, Step, Address, Mode, CA string
	// The file of what the proxies hold, which for a large mesh is too long for a line.
	Path                         string
	Proxies                      []identity
	Recording                    recording
	Marker                       []byte
	From, Count, Receipts, Calls int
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
	var handle func(command) answer
	switch os.Args[1] {
	case "load":
		handle = newLoad().handle
	case "linear":
		handle = serve(&linearPeer{})
	case "snapshot":
		handle = serve(&snapshotPeer{})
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
