import type { Dataplane } from "../model/kinds/dataplane.ts";
import type { Piece } from "./piece.ts";
import type { Client, Profile } from "./profile.ts";
import type { Scope } from "./scope.ts";

/** The top of a proxyless gRPC client's configuration. */
export function proxylessPiece(_scope: Scope, _dataplane: Dataplane, _profile: Profile, _client: Client): Piece {
  return { needs: [], findings: [], sources: [], withheld: "proxyless gRPC clients are not supported" };
}
