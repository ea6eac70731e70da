// What is being looked at lives in the address, so that it can be linked to and the back button works.
export interface Place {
  mesh: string;
  tab: string;
  service: string;
}

export function place(): Place {
  const values = new URLSearchParams(location.hash.slice(1));
  const tab = ["proxies", "diagnostics"].find((name) => name === values.get("tab")) ?? "";
  return { mesh: values.get("mesh") ?? "", tab, service: values.get("service") ?? "" };
}

export const linkTo = (change: Partial<Place>): string =>
  `#${new URLSearchParams(Object.entries({ ...place(), ...change }).filter(([, value]) => value)).toString()}`;

export const serviceLink = (service: string): string => linkTo({ service, tab: "" });

/** Whether the texts, between them, hold every word of the query. */
export function matches(query: string, ...texts: (string | null)[]): boolean {
  if (query === "") return true;
  const all = texts.join(" ").toLowerCase();
  return query.split(/\s+/).every((word) => all.includes(word));
}
