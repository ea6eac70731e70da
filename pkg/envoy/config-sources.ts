// What a message would ask our server for in vain. Envoy waits for an answer, in some cases for ever.
import type protobuf from "protobufjs";
import { isObject } from "../util/plain.ts";
import { ADS_CLUSTER } from "./bootstrap.ts";
import { isAdsSource } from "./builders.ts";

/** Says what is wrong with a field's value, if anything is. */
export type SourceCheck = (value: unknown) => string | undefined;

/** The fields that may name ADS. Envoy never waits on `lrsServer`, and extension configs have a check of their own. */
const SERVED =
  /\.(Rds\.configSource|rdsConfigSource|edsConfig|sdsConfig|lrsServer|ExtensionConfigSource\.configSource)$/;

const ALTERNATIVES: [field: RegExp, type: string, fix: string][] = [
  [/\.Vhds\./, "virtual hosts (VHDS)", "list them in virtualHosts"],
  [/\.scopedRdsConfigSource$/, "scoped routes (SRDS)", "use rds"],
  [/\.ledsConfig$/, "the endpoints of a locality (LEDS)", "list them in lbEndpoints"],
  [/\.(OnDemandCds\.source|odcdsConfig)$/, "clusters on demand (ODCDS)", "get them from useCluster or addCluster"],
];

function namesOurCluster(source: unknown): boolean {
  const api = isObject(source) && source.apiConfigSource;
  if (!isObject(api) || !Array.isArray(api.grpcServices)) return false;
  return api.grpcServices.some((each) => each?.envoyGrpc?.clusterName === ADS_CLUSTER);
}

function checkExtensionSource(source: unknown): string | undefined {
  // With that flag, the filter runs on its default configuration and waits for nothing.
  if (!isObject(source) || source.applyDefaultConfigWithoutWarming || !isAdsSource(source.configSource))
    return undefined;
  return "configDiscovery asks for an extension config that nothing provides (give the filter a typedConfig, which a plugin can have sent apart with discoverFilter)";
}

/** Nothing, for a field that holds no config source. The check takes lowerCamelCase JSON. */
export function sourceCheckOf({ resolvedType, fullName, parent, name }: protobuf.Field): SourceCheck | undefined {
  if (resolvedType?.fullName === ".envoy.config.core.v3.ExtensionConfigSource") return checkExtensionSource;
  if (resolvedType?.fullName !== ".envoy.config.core.v3.ConfigSource") return undefined;
  const field = `${parent?.name}.${name}`;
  if (SERVED.test(fullName)) {
    const problem = `${field} calls ${ADS_CLUSTER} for a service of its own, but Meshloom serves only ADS (write ads: {})`;
    return (source) => (namesOurCluster(source) ? problem : undefined);
  }
  const [, type = "a discovery type", fix = "give the resources inline"] =
    ALTERNATIVES.find(([pattern]) => pattern.test(fullName)) ?? [];
  const problem = `${field} asks for ${type}, which Meshloom does not serve (${fix}, or name another server)`;
  return (source) => (isAdsSource(source) || namesOurCluster(source) ? problem : undefined);
}
