// Asks the control plane once a second while the page can be seen, and not at all while it cannot.
import { reader, TokenNeeded } from "./client.ts";
import { byId, show } from "./dom.ts";
import { linkTo, place, serviceLink } from "./place.ts";
import { foundServices, render } from "./render.ts";
import type { EndpointsView, Overview } from "./view.ts";

const POLL_MS = 1000;

const search = byId("search", HTMLInputElement);
const meshes = byId("mesh", HTMLSelectElement);
const [readOverview, readEndpoints] = [reader<Overview>("data"), reader<EndpointsView>("endpoints")];

let shown: { overview: Overview; service: string; endpoints: EndpointsView | undefined } | undefined;
let timer: number | undefined;
let turn = 0;

const query = () => search.value.trim().toLowerCase();

function draw(): void {
  if (shown) render(shown.overview, query(), shown.service === place().service ? shown.endpoints : undefined);
}

function setStatus(state: "live" | "away" | "locked", text: string): void {
  document.body.dataset["status"] = state;
  show("status", text);
}

async function poll(): Promise<void> {
  clearTimeout(timer);
  const own = ++turn;
  if (document.hidden) return;
  const { mesh, service } = place();
  try {
    const overview = await readOverview({ mesh });
    const endpoints = service ? await readEndpoints({ mesh, service }) : undefined;
    if (own !== turn) return;
    setStatus("live", `Live · revision ${overview.revision}`);
    const before = shown;
    shown = { overview, service, endpoints };
    if (overview !== before?.overview || endpoints !== before.endpoints || service !== before.service) draw();
  } catch (error) {
    if (own !== turn) return;
    // Asking again would have the browser prompt without end.
    if (error instanceof TokenNeeded) return setStatus("locked", "Locked");
    setStatus("away", shown ? "Disconnected · showing the last known state" : "Cannot reach the control plane");
  }
  timer = setTimeout(() => void poll(), POLL_MS);
}

addEventListener("hashchange", () => {
  draw();
  document.querySelector(".node.focus")?.scrollIntoView({ block: "nearest", inline: "center" });
  void poll();
});
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  if (event.target instanceof HTMLInputElement) return;
  if (event.key === "Escape") location.hash = linkTo({ service: "" });
  if (event.key !== "/") return;
  event.preventDefault();
  search.select();
});
document.addEventListener("visibilitychange", () => void poll());
search.addEventListener("input", draw);
search.addEventListener("keydown", ({ key }) => {
  const [best] = key === "Enter" && shown && place().tab === "" ? foundServices(shown.overview, query()) : [];
  if (best) location.hash = serviceLink(best.id);
});
meshes.addEventListener("change", () => (location.hash = linkTo({ mesh: meshes.value, service: "" })));
void poll();
