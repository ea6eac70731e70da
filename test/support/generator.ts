import type { Client } from "../../pkg/generate/plan/client.ts";
import type { Generator } from "../../pkg/generate/proxies/generator.ts";
import type { Proxy } from "../../pkg/generate/proxies/proxy.ts";

/** Connects a proxy for just long enough to look at it. Unlike a preview, it is given a certificate. */
export async function whileOpen<T>(
  generator: Generator,
  id: string,
  client: Client,
  look: (proxy: Proxy) => T,
): Promise<T> {
  const proxy = generator.open(id, client);
  await generator.idle();
  generator.close(proxy);
  return look(proxy);
}
