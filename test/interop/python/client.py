"""A proxyless gRPC client that test/support/proxyless.ts drives: a call for each line of input, a line of output for each answer."""

import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc

channels = {}
writing = threading.Lock()


def answer(channel, call):
    method = channel.unary_unary(call["method"])
    try:
        code, text = 0, method(b"hi", metadata=list(call["metadata"].items())).decode()
    except grpc.RpcError as error:
        code, text = error.code().value[0], error.details()
    with writing:
        print(json.dumps({"id": call["id"], "code": code, "text": text}), flush=True)


with ThreadPoolExecutor(16) as pool:
    for line in sys.stdin:
        call = json.loads(line)
        if call["target"] not in channels:
            channels[call["target"]] = grpc.insecure_channel(call["target"])
        pool.submit(answer, channels[call["target"]], call)
