// What the kubelet gives a container: its environment, its command line and its volumes. They are not kept up to date.
import { chmodSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Host } from "../../support/namespaces.ts";
import type { Cluster } from "../kubernetes-cluster.ts";

/** Such as `status.podIP`, or `metadata.labels['app']`. */
function fieldOf(pod: any, { fieldPath }: any): string {
  const [, path, key] = /^(.*?)(?:\['(.*)'\])?$/.exec(fieldPath)!;
  return [...path.split("."), ...(key ? [key] : [])].reduce((value, step) => value?.[step], pod) ?? "";
}

/** `$$` is a dollar, and a `$(NAME)` that is not defined stays as it is. */
export const expanded = (text: string, env: Record<string, string>) =>
  text.replaceAll(/\$\$|\$\(([^)]*)\)/g, (all, name) => (name === undefined ? "$" : (env[name] ?? all)));

export async function environmentOf(cluster: Cluster, pod: any, container: any) {
  const env: Record<string, string> = { HOSTNAME: pod.metadata.name };
  for (const { metadata, spec } of (await cluster.call("GET", "/api/v1/services")).items) {
    const isLinked = pod.spec.enableServiceLinks && metadata.namespace === pod.metadata.namespace;
    if (!isLinked && metadata.name !== "kubernetes") continue;
    const prefix = metadata.name.toUpperCase().replaceAll("-", "_");
    env[`${prefix}_SERVICE_HOST`] = spec.clusterIP;
    env[`${prefix}_SERVICE_PORT`] = String(spec.ports[0].port);
  }
  for (const { name, value = "", valueFrom } of container.env ?? [])
    env[name] = valueFrom ? fieldOf(pod, valueFrom.fieldRef) : expanded(value, env);
  return env;
}

/** The files that one source of a volume gives, as paths and contents. */
async function filesOf(cluster: Cluster, pod: any, source: any): Promise<[string, string | Buffer][]> {
  const { configMap, secret, downwardAPI, serviceAccountToken: token } = source;
  const { name, namespace, uid } = pod.metadata;
  const base = `/api/v1/namespaces/${namespace}`;
  if (source.emptyDir) return [];
  if (downwardAPI) return downwardAPI.items.map(({ path, fieldRef }: any) => [path, fieldOf(pod, fieldRef)]);
  if (token) {
    const { audience, expirationSeconds } = token;
    const spec = { audiences: audience && [audience], expirationSeconds, boundObjectRef: { kind: "Pod", name, uid } };
    const { status } = await cluster.call("POST", `${base}/serviceaccounts/${pod.spec.serviceAccountName}/token`, {
      spec,
    });
    return [[token.path, status.token]];
  }
  const object = configMap ? `configmaps/${configMap.name}` : `secrets/${secret.name ?? secret.secretName}`;
  const { data } = await cluster.call("GET", `${base}/${object}`);
  const items = (configMap ?? secret).items ?? Object.keys(data).map((key) => ({ key, path: key }));
  return items.map(({ key, path }: any) => [path, Buffer.from(data[key], secret ? "base64" : "utf8")]);
}

export const volumePath = (host: Host, name: string) => join(host.dir, "volumes", name);

export async function writeVolumes(cluster: Cluster, pod: any, host: Host) {
  for (const volume of pod.spec.volumes ?? []) {
    mkdirSync(volumePath(host, volume.name), { recursive: true });
    if (volume.emptyDir) chmodSync(volumePath(host, volume.name), 0o777);
    for (const source of volume.projected?.sources ?? [volume])
      for (const [path, content] of await filesOf(cluster, pod, source))
        host.write(`volumes/${volume.name}/${path}`, content);
  }
}
