// Which part of a mesh is drawn. A drawing of more than a few dozen services can be neither read nor laid out quickly.
import { counted, number } from "./dom.ts";
import type { CallView, Overview, ServiceView } from "./view.ts";

const WHOLE_UP_TO = { services: 40, calls: 120 };
const SAMPLE = 20;
const NEIGHBOURS_A_SIDE = 20;

export interface Selection {
  services: ServiceView[];
  calls: CallView[];
  /** If set, the other services are dimmed. */
  lit: Set<string> | undefined;
  caption: string;
}

function busiest(services: readonly ServiceView[], calls: readonly CallView[]): string[] {
  const counts = new Map<string, number>();
  for (const { from, to } of calls) for (const id of [from, to]) counts.set(id, (counts.get(id) ?? 0) + 1);
  return services.map(({ id }) => id).toSorted((a, b) => (counts.get(b) ?? 0) - (counts.get(a) ?? 0));
}

/** `found` is the services that match the search. */
export function selection(
  { services, calls }: Overview,
  found: ServiceView[],
  focus: ServiceView | undefined,
): Selection {
  const own = calls.filter(({ from, to }) => from === focus?.id || to === focus?.id);
  const others = (side: "from" | "to") => [...new Set(own.map((call) => call[side]))].filter((id) => id !== focus?.id);
  const [callers, callees] = [others("from"), others("to")];
  const searched = found.length < services.length;

  if (services.length <= WHOLE_UP_TO.services && calls.length <= WHOLE_UP_TO.calls) {
    const lit = focus ? [focus.id, ...callers, ...callees] : searched ? found.map(({ id }) => id) : undefined;
    const caption = `${counted(services.length, "service")}, ${counted(calls.length, "call")}`;
    return { services, calls, lit: lit && new Set(lit), caption };
  }

  const ids = new Set(
    focus
      ? [focus.id, ...callers.slice(0, NEIGHBOURS_A_SIDE), ...callees.slice(0, NEIGHBOURS_A_SIDE)]
      : busiest(found, calls).slice(0, SAMPLE),
  );
  const isPart = Math.max(callers.length, callees.length) > NEIGHBOURS_A_SIDE;
  const which = ids.size < found.length ? `The ${ids.size} with the most calls, of ` : "";
  return {
    services: services.filter(({ id }) => ids.has(id)),
    calls: (focus ? own : calls).filter(({ from, to }) => ids.has(from) && ids.has(to)),
    lit: undefined,
    caption: focus
      ? `${counted(callers.length, "caller")}, and ${number(callees.length)} that it calls.${isPart ? ` Up to ${NEIGHBOURS_A_SIDE} of each are drawn.` : ""}`
      : `${which}${counted(found.length, searched ? "matching service" : "service")}. Search, or pick one to see its calls.`,
  };
}
