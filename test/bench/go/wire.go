package main

import "google.golang.org/protobuf/encoding/protowire"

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
