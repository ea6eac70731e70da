// Where the scroll bars and the keyboard go when the address changes. An update of the data moves neither.
import { byId } from "./dom.ts";
import { place, serviceLink, type Place } from "./place.ts";

const panel = byId("details", HTMLElement);

let drawn: Place | undefined;
/** The region that the panel was opened from, which gets the keyboard back when it closes. */
let opener = "#list";

const linkIn = (region: string, service: string) =>
  document.querySelector<HTMLElement>(`${region} [href="${CSS.escape(serviceLink(service))}"]`);

/** After this, the next drawing counts as an arrival, wherever the last one was. */
export function forgetPlace(): void {
  drawn = undefined;
}

export function drawAndFollow(draw: () => void): void {
  const [before, now] = [drawn, place()];
  drawn = now;
  if (before?.mesh === now.mesh && before.tab === now.tab && before.service === now.service) return draw();

  const active = document.activeElement;
  const wasInPanel = panel.contains(active);
  if (!wasInPanel) opener = active?.closest("#graph") ? "#graph" : "#list";
  // Otherwise the lists that were unfolded for the last service would be so for this one.
  panel.replaceChildren();
  draw();
  for (const region of [panel, byId("table", HTMLElement)]) region.scrollTo(0, 0);
  if (now.tab !== "") return;
  if (now.service) {
    linkIn("#list", now.service)?.scrollIntoView({ block: "nearest" });
    linkIn("#graph", now.service)?.scrollIntoView({ block: "center", inline: "center" });
    panel.focus();
  } else if (before && wasInPanel) {
    (linkIn(opener, before.service) ?? linkIn("#list", before.service) ?? byId("list", HTMLElement)).focus();
  }
}
