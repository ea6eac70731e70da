import { envoyBootstrap } from "../../envoy/bootstrap.ts";
import { printJson } from "../output.ts";

export default function bootstrap({
  proxy,
  xds,
  zone,
  admin,
  sotw,
}: {
  proxy: string;
  xds: string;
  zone?: string;
  admin?: string;
  sotw?: boolean;
}): number {
  printJson(envoyBootstrap({ id: proxy, xds, zone, admin, mode: sotw ? "sotw" : "delta" }));
  return 0;
}
