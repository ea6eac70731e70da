import type { OfflineProxy, ProxyStatus } from "../../control-plane/index.ts";
import { hasErrors, printable } from "../../model/diagnostic.ts";
import { Client, type ClientOptions } from "../client.ts";
import { offlineText, print, printJson, reported, table } from "../output.ts";

const row = ({
  id,
  state,
  resources: { synced, stale, notSent, rejected },
  mode,
  client,
  zone,
  token,
}: ProxyStatus) => [
  id,
  state,
  `${synced}/${synced + stale + notSent + rejected}`,
  mode,
  client ?? "-",
  zone ?? "-",
  token ? `${token.expires}${token.isRenewed ? " (renewed)" : ""}` : "-",
];

export default async function status(options: ClientOptions & { json?: boolean }): Promise<number> {
  const client = new Client(options);
  const [proxies, offline, diagnostics] = await Promise.all([
    client.all<ProxyStatus>("/_proxies"),
    client.all<OfflineProxy>("/_proxies/offline"),
    client.diagnostics(),
  ]);
  // After those, since the index answers a caller with no token, but without the revision.
  const { revision } = (await client.get<{ meshloom: { revision: number } }>("/")).meshloom;
  if (options.json) {
    printJson({ revision, proxies, offline, diagnostics });
    return Number(hasErrors(diagnostics));
  }
  print(`revision ${revision}, ${proxies.length} connected${offline.length > 0 ? `, ${offline.length} offline` : ""}`);
  const rows = [["PROXY", "STATE", "SYNCED", "MODE", "CLIENT", "ZONE", "TOKEN EXPIRES"], ...proxies.map(row)];
  if (proxies.length > 0)
    print(table(proxies.some(({ token }) => token) ? rows : rows.map((each) => each.slice(0, -1))));
  for (const proxy of offline) print(offlineText(proxy));
  for (const { id, rejections } of proxies)
    for (const { type, message, sources } of rejections)
      print(printable(`${id} rejected ${type}: ${message.trim()} (made from ${sources.join(", ")})`));
  return reported(diagnostics);
}
