import { envoyBootstrap } from "../../envoy/bootstrap.ts";
import { grpcBootstrap } from "../../generate/proxyless-bootstrap.ts";
import { printJson, UsageError } from "../output.ts";

interface Options {
  proxy: string;
  xds: string;
  zone?: string;
  admin?: string;
  sotw?: boolean;
  grpc?: boolean;
}

export default function bootstrap({ proxy: id, xds, zone, admin, sotw, grpc }: Options): number {
  if (grpc && admin !== undefined)
    throw new UsageError("a gRPC client has no admin interface; remove --admin, or --grpc");
  printJson(
    grpc ? grpcBootstrap({ id, xds, zone }) : envoyBootstrap({ id, xds, zone, admin, mode: sotw ? "sotw" : "delta" }),
  );
  return 0;
}
