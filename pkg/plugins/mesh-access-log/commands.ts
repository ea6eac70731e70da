// The %COMMANDS% that Envoy 1.36 to 1.40 know, by what they take.
import { z } from "../../policy/index.ts";

const names = (text: string) => text.trim().split(/\s+/);
const sided = (text: string) => names(text).flatMap((name) => [`DOWNSTREAM_${name}`, `UPSTREAM_${name}`]);
const prefixed = (prefix: string, text: string) => names(text).map((name) => `${prefix}_${name}`);

export interface Syntax {
  readonly argument: "none" | "optional" | "required";
  /** It may be cut short with `:N`. */
  readonly length?: boolean;
  /** What the argument must look like, if there is one. */
  readonly pattern?: Pick<RegExp, "test">;
  /** The argument is in a language that only Envoy can parse. */
  readonly unchecked?: boolean;
}

const PLAIN = [
  ...names(`ACCESS_LOG_TYPE BYTES_RECEIVED BYTES_RETRANSMITTED BYTES_SENT CONNECTION_ID CONNECTION_TERMINATION_DETAILS
    CUSTOM_FLAGS DURATION FILTER_CHAIN_NAME GRPC_STATUS_NUMBER HOSTNAME LISTENER_NAME LOCAL_REPLY_BODY PACKETS_RETRANSMITTED
    PROTOCOL REQUEST_DURATION REQUEST_HEADERS_BYTES REQUEST_TX_DURATION ROUNDTRIP_DURATION ROUTE_NAME ROUTE_RESOLUTION_COUNT
    ROUTE_RESOLUTION_TIME_US SPAN_ID STREAM_ID TLS_JA3_FINGERPRINT TLS_JA4_FINGERPRINT TRACE_ID UNIQUE_ID VIRTUAL_CLUSTER_NAME`),
  ...prefixed("RESPONSE", "CODE DURATION FLAGS FLAGS_LONG HEADERS_BYTES TRAILERS_BYTES TX_DURATION"),
  ...sided(`DECOMPRESSED_HEADER_BYTES_RECEIVED DECOMPRESSED_HEADER_BYTES_SENT DETECTED_CLOSE_TYPE HEADER_BYTES_RECEIVED
    HEADER_BYTES_SENT LOCAL_ADDRESS LOCAL_CLOSE_REASON LOCAL_DNS_SAN LOCAL_IP_SAN LOCAL_PORT LOCAL_URI_SAN PEER_CERT
    PEER_DNS_SAN PEER_IP_SAN PEER_ISSUER PEER_SUBJECT PEER_URI_SAN REMOTE_ADDRESS REMOTE_PORT TLS_CIPHER TLS_GROUP
    TLS_SESSION_ID TLS_VERSION TRANSPORT_FAILURE_REASON WIRE_BYTES_RECEIVED WIRE_BYTES_SENT`),
  ...prefixed(
    "DOWNSTREAM",
    `CX_RTT DIRECT_LOCAL_ADDRESS DIRECT_LOCAL_ADDRESS_ENDPOINT_ID DIRECT_LOCAL_PORT DIRECT_REMOTE_ADDRESS DIRECT_REMOTE_PORT
    HANDSHAKE_DURATION LOCAL_ADDRESS_ENDPOINT_ID LOCAL_EMAIL_SAN LOCAL_OTHERNAME_SAN LOCAL_SUBJECT PEER_CHAIN_FINGERPRINTS_1
    PEER_CHAIN_FINGERPRINTS_256 PEER_CHAIN_SERIALS PEER_EMAIL_SAN PEER_FINGERPRINT_1 PEER_FINGERPRINT_256
    PEER_ISSUER_FINGERPRINT_256 PEER_ISSUER_SERIAL PEER_OTHERNAME_SAN PEER_SERIAL`,
  ),
  ...prefixed(
    "UPSTREAM",
    `CLUSTER CLUSTER_RAW CONNECTION_ID CONNECTION_IDS_ATTEMPTED CONNECTION_POOL_READY_DURATION HOST HOSTS_ATTEMPTED
    HOSTS_ATTEMPTED_WITHOUT_PORT HOST_NAME HOST_NAME_WITHOUT_PORT HOST_NAMES_ATTEMPTED HOST_NAMES_ATTEMPTED_WITHOUT_PORT
    PROTOCOL REMOTE_ADDRESS_ENDPOINT_ID REQUEST_ATTEMPT_COUNT SERVER_NAME`,
  ),
];

const TIMES = [
  ...names("EMIT_TIME EMIT_TIME_LOCAL START_TIME START_TIME_LOCAL"),
  ...sided("PEER_CERT_V_END PEER_CERT_V_START"),
];

const WITHOUT_PORT = [
  ...names("DOWNSTREAM_DIRECT_LOCAL_ADDRESS_WITHOUT_PORT DOWNSTREAM_DIRECT_REMOTE_ADDRESS_WITHOUT_PORT"),
  ...sided("LOCAL_ADDRESS_WITHOUT_PORT REMOTE_ADDRESS_WITHOUT_PORT"),
];

const operators = z.object({ operators: z.array(z.union([z.string(), z.object({ command: z.string() })])).min(1) });

/** Envoy 1.40 crashes on JSON of another shape. */
function listsOperators(json: string): boolean {
  try {
    return operators.safeParse(JSON.parse(json)).success;
  } catch {
    return false;
  }
}

const GROUPS: [names: string[], syntax: Syntax][] = [
  [PLAIN, { argument: "none" }],
  // Envoy refuses a time format that would break the line.
  [TIMES, { argument: "optional", pattern: /^(?!.*%[-_0^#]*\d*[EO]?n)/ }],
  [names("RESPONSE_CODE_DETAILS"), { argument: "optional" }],
  [names("GRPC_STATUS"), { argument: "optional", pattern: /^(CAMEL_STRING|SNAKE_STRING|NUMBER)$/ }],
  [
    names("REQUESTED_SERVER_NAME"),
    { argument: "optional", pattern: /^(SNI_ONLY|SNI_FIRST|HOST_FIRST)(:(ORIG|HOST|ORIG_OR_HOST))?$/ },
  ],
  // The argument is the length of a network mask.
  [WITHOUT_PORT, { argument: "optional", pattern: /^(\d\d?|1[01]\d|12[0-8])$/ }],
  [names("PATH"), { argument: "optional", length: true, pattern: /^(WQ|NQ)?(:(ORIG|PATH|ORIG_OR_PATH))?$/ }],
  [names("QUERY_PARAMS"), { argument: "optional", length: true, pattern: /^(ORIG|DECODED)$/ }],
  [names("COMMON_DURATION"), { argument: "required", pattern: /^[^:]+:[^:]+(:(ms|us|ns))?$/ }],
  [
    names("METADATA"),
    {
      argument: "required",
      pattern: /^(DYNAMIC|CLUSTER|ROUTE|UPSTREAM_HOST|LISTENER|LISTENER_FILTER_CHAIN|VIRTUAL_HOST):./,
    },
  ],
  [names("CLUSTER_METADATA UPSTREAM_METADATA"), { argument: "required" }],
  [names("DYNAMIC_METADATA ENVIRONMENT QUERY_PARAM"), { argument: "required", length: true }],
  [names("CEL TYPED_CEL"), { argument: "required", length: true, unchecked: true }],
  [names("COALESCE"), { argument: "required", length: true, unchecked: true, pattern: { test: listsOperators } }],
  [
    names("FILTER_STATE UPSTREAM_FILTER_STATE"),
    { argument: "required", length: true, pattern: /^[^:]+(:(PLAIN|TYPED|FIELD:.+))?$/ },
  ],
  [
    names("REQ REQUEST_HEADER RESP RESPONSE_HEADER RESPONSE_TRAILER STREAM_INFO_REQ TRAILER"),
    { argument: "required", length: true, pattern: /^:?[\w!#$&'*+.^`|~-]+(\?:?[\w!#$&'*+.^`|~-]+)?$/ },
  ],
];

export const ENVOY_COMMANDS: ReadonlyMap<string, Syntax> = new Map(
  GROUPS.flatMap(([group, syntax]) => group.map((name) => [name, syntax] as const)),
);

/** The commands that Envoy 1.36 lacks. */
export const NEWER_COMMANDS: ReadonlySet<string> = new Set([
  ...names(`COALESCE LISTENER_NAME QUERY_PARAMS REQUEST_HEADER RESPONSE_HEADER RESPONSE_TRAILER ROUTE_RESOLUTION_COUNT
    ROUTE_RESOLUTION_TIME_US SPAN_ID`),
  ...sided("DETECTED_CLOSE_TYPE LOCAL_CLOSE_REASON TLS_GROUP"),
  ...PLAIN.filter((name) => /_(ATTEMPTED|ENDPOINT_ID|CX_RTT|PEER_ISSUER_|SERVER_NAME)/.test(name)),
]);

/** The arguments and lengths that Envoy 1.36 does not take. */
export const NEWER_FORMS =
  /^%((REQUESTED_SERVER_NAME|\w+_WITHOUT_PORT)\([^)]|METADATA\(LISTENER_FILTER_CHAIN|DYNAMIC_METADATA.*\):\d+%$)/;
