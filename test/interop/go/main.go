// A proxyless gRPC client that test/support/proxyless.ts drives: a call for each line of input, a line of output for each answer.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	_ "google.golang.org/grpc/xds"
)

type call struct {
	ID       int
	Target   string
	Method   string
	Metadata map[string]string
}

// Messages are plain text, so that no code has to be generated.
type textCodec struct{}

func (textCodec) Name() string                  { return "proto" }
func (textCodec) Marshal(v any) ([]byte, error) { return []byte(v.(string)), nil }
func (textCodec) Unmarshal(data []byte, v any) error {
	*v.(*string) = string(data)
	return nil
}

func main() {
	channels := map[string]*grpc.ClientConn{}
	var writing sync.Mutex
	output := json.NewEncoder(os.Stdout)
	for input := bufio.NewScanner(os.Stdin); input.Scan(); {
		var next call
		if err := json.Unmarshal(input.Bytes(), &next); err != nil {
			log.Fatal(err)
		}
		if channels[next.Target] == nil {
			channel, err := grpc.NewClient(next.Target, grpc.WithTransportCredentials(insecure.NewCredentials()))
			if err != nil {
				log.Fatal(err)
			}
			channels[next.Target] = channel
		}
		channel := channels[next.Target]
		go func() {
			ctx := metadata.NewOutgoingContext(context.Background(), metadata.New(next.Metadata))
			var text string
			outcome := status.Convert(channel.Invoke(ctx, next.Method, "hi", &text, grpc.ForceCodec(textCodec{})))
			writing.Lock()
			defer writing.Unlock()
			if err := output.Encode(map[string]any{"id": next.ID, "code": outcome.Code(), "text": text + outcome.Message()}); err != nil {
				log.Fatal(err)
			}
		}()
	}
}
