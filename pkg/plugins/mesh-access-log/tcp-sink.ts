// Stock Envoy cannot write log lines to a socket: Kuma has kuma-dp do it, and Envoy's Fluentd logger takes only a
// cluster from the bootstrap. So the OTLP logger sends its batches to a cluster that unpacks them and speaks plain TCP.
import { collectorCluster, typed, type Cluster } from "../../policy/index.ts";

const HTTP_OPTIONS = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

// The numbers are those of OTLP's fields. A record's body is a line, or a list of the pairs of a JSON object.
const UNPACK = String.raw`
local function varint(bytes, at)
  local value, scale = 0, 1
  while true do
    local byte = bytes:byte(at)
    value, scale, at = value + byte % 128 * scale, scale * 128, at + 1
    if byte < 128 then return value, at end
  end
end

local function fields(bytes, number)
  local found, at = {}, 1
  while bytes and at <= #bytes do
    local tag, size
    tag, at = varint(bytes, at)
    local wire = tag % 8
    if wire == 1 then size = 8 elseif wire == 5 then size = 4 else size, at = varint(bytes, at) end
    if tag == number * 8 + 2 then found[#found + 1] = bytes:sub(at, at + size - 1) end
    if wire ~= 0 then at = at + size end
  end
  return found
end

local function quoted(text)
  return '"' .. text:gsub('[%c"\\]', function(c) return string.format("\\u%04x", c:byte()) end) .. '"'
end

local function line(body)
  local object = fields(body, 6)[1]
  if not object then return fields(body, 1)[1] or "" end
  local members = {}
  for _, pair in ipairs(fields(object, 1)) do
    members[#members + 1] = quoted(fields(pair, 1)[1]) .. ":" .. quoted(fields(fields(pair, 2)[1], 1)[1] or "")
  end
  return "{" .. table.concat(members, ",") .. "}"
end

function envoy_on_request(request)
  local frame, lines = request:body(), {}
  for _, resource in ipairs(fields(frame:getBytes(5, frame:length() - 5), 1)) do
    for _, scope in ipairs(fields(resource, 2)) do
      for _, record in ipairs(fields(scope, 2)) do lines[#lines + 1] = line(fields(record, 5)[1]) .. "\n" end
    end
  end
  frame:setBytes(table.concat(lines))
end
`;

export function tcpSink(collector: string): Cluster {
  const httpFilters = [
    {
      name: "envoy.filters.http.lua",
      typedConfig: typed("envoy.extensions.filters.http.lua.v3.Lua", { defaultSourceCode: { inlineString: UNPACK } }),
    },
    {
      name: "envoy.filters.http.upstream_codec",
      typedConfig: typed("envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec", {}),
    },
  ];
  return {
    ...collectorCluster("tcp-log", collector),
    upstreamConfig: {
      name: "envoy.filters.connection_pools.http.tcp",
      typedConfig: typed("envoy.extensions.upstreams.http.tcp.v3.TcpConnectionPoolProto", {}),
    },
    typedExtensionProtocolOptions: {
      [HTTP_OPTIONS]: typed(HTTP_OPTIONS, {
        explicitHttpConfig: { http2ProtocolOptions: {} },
        // Each batch has a connection of its own, which a collector might never close.
        commonHttpProtocolOptions: { maxStreamDuration: "10s" },
        httpFilters,
      }),
    },
  };
}
