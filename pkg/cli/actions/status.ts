import type { ProxyStatus } from "../../control-plane/index.ts";
import { hasErrors, printable } from "../../model/diagnostic.ts";
import { Client, type ClientOptions } from "../client.ts";
import { print, printJson, reported, table } from "../output.ts";

const row = ({ id, state, resources: { synced, stale, notSent, rejected }, mode, client, zone }: ProxyStatus) => [
  id,
  state,
  `${synced}/${synced + stale + notSent + rejected}`,
  mode,
  client ?? "-",
  zone ?? "-",
];

export default async function status(options: ClientOptions & { json?: boolean }): Promise<number> {
  const client = new Client(options);
  const { revision } = (await client.get<{ meshloom: { revision: number } }>("/")).meshloom;
  const [proxies, diagnostics] = await Promise.all([client.all<ProxyStatus>("/_proxies"), client.diagnostics()]);
  if (options.json) {
    printJson({ revision, proxies, diagnostics });
    return Number(hasErrors(diagnostics));
  }
  print(`revision ${revision}, ${proxies.length} connected`);
  if (proxies.length > 0) print(table([["PROXY", "STATE", "SYNCED", "MODE", "CLIENT", "ZONE"], ...proxies.map(row)]));
  for (const { id, rejections } of proxies)
    for (const { type, message, sources } of rejections)
      print(printable(`${id} rejected ${type}: ${message.trim()} (made from ${sources.join(", ")})`));
  return reported(diagnostics);
}
