// Asks the control plane once a second while the page can be seen, and not at all while it cannot.
import { MeshMissing, reader, Refusal, TokenNeeded } from "./client.ts";
import { byId } from "./dom.ts";
import { drawAndFollow, forgetPlace } from "./navigation.ts";
import { linkTo, place, serviceLink } from "./place.ts";
import { foundServices, render, renderNothing } from "./render.ts";
import { noteAnswer, noteFailure, showStatus } from "./status.ts";
import type { EndpointsView, Overview } from "./view.ts";

const POLL_MS = 1000;

const search = byId("search", HTMLInputElement);
const meshes = byId("mesh", HTMLSelectElement);
const [readOverview, readEndpoints] = [reader<Overview>("data"), reader<EndpointsView>("endpoints")];

let shown: { overview: Overview; service: string; endpoints: EndpointsView | undefined } | undefined;
let timer: number | undefined;
let turn = 0;
let searchedTab = place().tab;

const query = () => search.value.trim().toLowerCase();

function draw(): void {
  if (!shown) return;
  const { overview, service, endpoints } = shown;
  drawAndFollow(() => render(overview, query(), service === place().service ? endpoints : undefined));
}

function forget(existing?: string[]): void {
  shown = undefined;
  forgetPlace();
  noteAnswer();
  renderNothing(existing);
}

async function poll(): Promise<void> {
  clearTimeout(timer);
  const own = ++turn;
  showStatus();
  if (document.hidden) return;
  const { mesh, service } = place();
  try {
    const askedAt = Date.now();
    const { value: overview, headers } = await readOverview({ mesh });
    const endpoints = service ? (await readEndpoints({ mesh: overview.mesh, service })).value : undefined;
    if (own !== turn) return;
    document.body.classList.remove("locked");
    // Which mesh is shown by default can change, so the address, and with it every link, names the mesh.
    if (!place().mesh) history.replaceState(null, "", linkTo({ mesh: overview.mesh }));
    const before = shown;
    shown = { overview, service, endpoints };
    if (overview !== before?.overview || endpoints !== before.endpoints || service !== before.service) draw();
    noteAnswer({
      revision: overview.revision,
      isBehind: headers.get("x-revisions-behind") !== "0",
      asOf: askedAt - Number(headers.get("x-age-ms")),
    });
  } catch (error) {
    if (own !== turn) return;
    if (error instanceof MeshMissing) forget(error.meshes);
    noteFailure(error instanceof Refusal ? error.message : "Disconnected");
    // Asking again would have the browser prompt without end.
    if (error instanceof TokenNeeded) return document.body.classList.add("locked");
  }
  timer = setTimeout(() => void poll(), POLL_MS);
}

addEventListener("hashchange", () => {
  const { mesh, tab } = place();
  // Words that were meant for one tab would hide rows of another.
  if (tab !== searchedTab) [search.value, searchedTab] = ["", tab];
  if (mesh === shown?.overview.mesh) draw();
  else forget();
  void poll();
});
addEventListener("resize", draw);
addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    search.value = "";
    draw();
    location.hash = linkTo({ service: "" });
  } else if (event.key === "/" && event.target !== search) {
    event.preventDefault();
    search.select();
  }
});
document.addEventListener("visibilitychange", () => void poll());
search.addEventListener("input", draw);
search.addEventListener("keydown", ({ key }) => {
  const [best] = key === "Enter" && shown && place().tab === "" ? foundServices(shown.overview, query()) : [];
  if (best) location.hash = serviceLink(best.id);
});
meshes.addEventListener("change", () => (location.hash = linkTo({ mesh: meshes.value, service: "" })));
void poll();
