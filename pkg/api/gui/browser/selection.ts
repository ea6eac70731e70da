// Which part of a mesh is drawn. A drawing of more than a few dozen services can be neither read nor laid out quickly.
import { anyone, callCounts, callsBetween, type Call } from "./calls.ts";
import { counted, number } from "./dom.ts";
import { layered } from "./layout.ts";
import type { Overview, ServiceView } from "./view.ts";

const WHOLE_UP_TO = { services: 40, calls: 120 };
const SAMPLE = { services: 24, candidates: 100, width: 1000 };
const NEIGHBOURS_A_SIDE = 12;

export interface Selection {
  services: ServiceView[];
  calls: Call[];
  /** If set, the other services are dimmed. */
  lit: Set<string> | undefined;
  caption: string;
}

const among = (calls: readonly Call[], ids: ReadonlySet<string>) =>
  calls.filter(({ from, to }) => ids.has(from) && ids.has(to));

const callsAmong = (overview: Overview, ids: ReadonlySet<string>) =>
  callsBetween(
    overview,
    (id) => ids.has(id),
    (id) => ids.has(id),
  );

/** Those with the most calls, passing over any that would make the drawing too wide to take in. */
function busiest(overview: Overview, services: readonly ServiceView[]): string[] {
  const ids = services.map(({ id }) => id);
  const counts = callCounts(overview.calls);
  const candidates = new Set(
    ids.toSorted((a, b) => (counts.get(b) ?? 0) - (counts.get(a) ?? 0)).slice(0, SAMPLE.candidates),
  );
  const links = callsAmong(overview, candidates).filter(({ from, to }) => from !== to);
  if (ids.length <= SAMPLE.services && links.length <= WHOLE_UP_TO.calls) return ids;
  const chosen = new Set<string>();
  for (const id of candidates) {
    if (layered([...chosen.add(id)], among(links, chosen)).width > SAMPLE.width) chosen.delete(id);
    if (chosen.size === SAMPLE.services) break;
  }
  return [...chosen];
}

/** `found` is the services that match the search. */
export function selection(overview: Overview, found: ServiceView[], focus: ServiceView | undefined): Selection {
  const { services } = overview;
  const isFocus = (id: string) => id === focus?.id;
  const own = [...callsBetween(overview, isFocus, anyone), ...callsBetween(overview, (id) => !isFocus(id), isFocus)];
  const others = (side: "from" | "to") => [...new Set(own.map((call) => call[side]))].filter((id) => !isFocus(id));
  const [callers, callees] = [others("from"), others("to")];
  const searched = found.length < services.length;

  const callCount = overview.calls.reduce((sum, group) => sum + group.callers.length * group.callees.length, 0);
  if (services.length <= WHOLE_UP_TO.services && callCount <= WHOLE_UP_TO.calls) {
    const calls = callsBetween(overview, anyone, anyone);
    const lit = focus ? [focus.id, ...callers, ...callees] : searched ? found.map(({ id }) => id) : undefined;
    const caption = `${counted(services.length, "service")}, ${counted(calls.length, "call")}`;
    return { services, calls, lit: lit && new Set(lit), caption };
  }

  const ids = new Set(
    focus
      ? [focus.id, ...callers.slice(0, NEIGHBOURS_A_SIDE), ...callees.slice(0, NEIGHBOURS_A_SIDE)]
      : busiest(overview, found),
  );
  const isPart = Math.max(callers.length, callees.length) > NEIGHBOURS_A_SIDE;
  const which = ids.size < found.length ? `${ids.size} of the most connected, out of ` : "";
  return {
    services: services.filter(({ id }) => ids.has(id)),
    calls: focus ? among(own, ids) : callsAmong(overview, ids),
    lit: undefined,
    caption: focus
      ? `${counted(callers.length, "caller")}, and ${number(callees.length)} that it calls.${isPart ? ` Up to ${NEIGHBOURS_A_SIDE} of each are drawn.` : ""}`
      : `${which}${counted(found.length, searched ? "matching service" : "service")}. Search, or pick one to see its calls.`,
  };
}
