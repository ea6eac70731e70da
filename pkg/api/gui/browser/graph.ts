import type { Call } from "./calls.ts";
import { html, svg, type Child } from "./dom.ts";
import { layered, NODE, type Point } from "./layout.ts";
import { serviceLink } from "./place.ts";
import type { Selection } from "./selection.ts";
import { summary, trouble } from "./summary.ts";
import type { ServiceView } from "./view.ts";

const MARGIN = 12;
const ARROW = 7;
const TEXT = { left: 20, width: NODE.width - 26, line: 15 };
// Smaller than this, names cannot be read, so the drawing scrolls instead.
const LEAST_SCALE = 0.75;

const ruler = document.createElement("canvas").getContext("2d");

/** SVG does not wrap text. Names can differ anywhere, so none is shortened. A line ends at punctuation where it can. */
function wrapped(text: string, font: string): string[] {
  if (ruler) ruler.font = `${font} ${getComputedStyle(document.body).fontFamily}`;
  const fits = (line: string) => (ruler?.measureText(line).width ?? 0) <= TEXT.width;
  const parts = text.split(/(?<=[-_. ])/).flatMap((word) => (fits(word) ? word : Array.from(word)));
  const lines = [""];
  for (const part of parts) {
    const last = lines.pop() ?? "";
    lines.push(...(fits(last + part) ? [last + part] : [last, part]));
  }
  return lines;
}

/** The text of a node, and the height that it needs. The fonts are those of graph.css. */
function label(service: ServiceView): { texts: SVGElement[]; height: number } {
  let count = 0;
  const line = (text: string) => svg("tspan", { x: TEXT.left, y: 5 + TEXT.line * ++count }, text);
  const texts = [
    svg("text", { class: "name" }, ...wrapped(service.name, "600 13px").map(line)),
    svg("text", { class: "summary" }, ...wrapped(summary(service), "11px").map(line)),
  ];
  return { texts, height: NODE.height + (count - 2) * TEXT.line };
}

function nodeShape(service: ServiceView, { x, y }: Point, classes: string, rejecting: boolean): SVGElement {
  const { texts, height } = label(service);
  const { id, name, role, protocol } = service;
  const fault = trouble(service, rejecting);
  const attributes = { class: `node ${role} ${classes}`, href: serviceLink(id), "data-protocol": protocol };
  return svg(
    "a",
    attributes,
    svg("title", {}, fault ? `${name}: ${fault}` : name),
    svg(
      "g",
      { transform: `translate(${x} ${y - height / 2})` },
      svg("rect", { class: "box", width: NODE.width, height, rx: 8 }),
      svg("rect", { class: "stripe", x: 8, y: 9, width: 4, height: height - 18, rx: 2 }),
      ...texts,
      fault && svg("circle", { class: "alert", cx: NODE.width - 2, cy: 2, r: 7 }),
      fault && svg("text", { class: "mark", x: NODE.width - 2, y: 6 }, "!"),
    ),
  );
}

/** Curves between the columns, and straight along each lane. */
function route(start: Point, lanes: readonly Point[], end: Point): string {
  let at = start;
  const steps = [...lanes, end].map(({ x, y }, index) => {
    const middle = (at.x + x) / 2;
    const curve = `C${middle} ${at.y} ${middle} ${y} ${x} ${y}`;
    at = { x: x + NODE.width, y };
    return index < lanes.length ? `${curve}H${at.x}` : curve;
  });
  return `M${start.x} ${start.y}${steps.join("")}`;
}

interface End extends Point {
  /** The height that the line comes from. */
  towards: number;
}

export function graph(
  drawn: Selection,
  focus: string | undefined,
  rejecting: Set<string>,
  room: HTMLElement,
): SVGElement {
  const { services, calls, lit } = drawn;
  const names = new Map(services.map(({ id, name }) => [id, name]));
  const heights = new Map(services.map((service) => [service.id, label(service).height]));
  const { nodes, links, width, height } = layered(
    [...names.keys()],
    calls.filter(({ from, to }) => from !== to),
    (id) => heights.get(id) ?? NODE.height,
  );

  // The lines that meet one side of a node fan out along it, so that each can be followed.
  const sides = new Map<string, End[]>();
  const endAt = ({ x, y }: Point, towards: Point) => {
    const end = { x, y, towards: towards.y };
    sides.set(`${x} ${y}`, [...(sides.get(`${x} ${y}`) ?? []), end]);
    return end;
  };
  const lines = links.flatMap(({ link, backward, lanes }) => {
    const [from, to] = [nodes.get(link.from), nodes.get(link.to)];
    if (!from || !to) return [];
    const [left, right] = backward ? [to, from] : [from, to];
    const start = endAt({ x: left.x + NODE.width, y: left.y }, lanes[0] ?? right);
    return { link, backward, lanes, start, end: endAt(right, lanes.at(-1) ?? left) };
  });
  for (const ends of sides.values()) {
    const step = Math.min(9, (NODE.height - 14) / ends.length);
    for (const [at, end] of ends.toSorted((a, b) => a.towards - b.towards).entries())
      end.y += (at - (ends.length - 1) / 2) * step;
  }

  const isDim = ({ from, to }: Call) =>
    lit && (focus ? from !== focus && to !== focus : !lit.has(from) || !lit.has(to));
  const edges = lines.map(({ link, backward, lanes, start, end }) => {
    const { from, to, protocol, via } = link;
    const [tip, back] = backward ? [start, ARROW] : [end, -ARROW];
    tip.x += back;
    return svg(
      "g",
      { class: `call${via === undefined ? "" : " routed"}${isDim(link) ? " dim" : ""}`, "data-protocol": protocol },
      svg(
        "title",
        {},
        `${names.get(from)} → ${names.get(to)}: ${protocol}${via === undefined ? "" : `, by a route for ${via}`}`,
      ),
      svg("path", { class: "line", d: route(start, lanes, end) }),
      svg("path", { class: "arrow", d: `M${tip.x} ${tip.y - 3.5}v7l${-back} -3.5z` }),
    );
  });
  const shapes = services.map((service) => {
    const at = nodes.get(service.id);
    const classes = service.id === focus ? "focus" : lit && !lit.has(service.id) ? "dim" : "";
    return at && nodeShape(service, at, classes, rejecting.has(service.id));
  });

  const [across, down] = [width + 2 * MARGIN, height + 2 * MARGIN];
  const scale = Math.max(
    LEAST_SCALE,
    Math.min(1.1, (room.clientWidth - 2 * MARGIN) / across, (room.clientHeight - 2 * MARGIN) / down),
  );
  const size = { width: Math.floor(across * scale), height: Math.floor(down * scale) };
  const viewBox = `${-MARGIN} ${-MARGIN} ${across} ${down}`;
  return svg("svg", { viewBox, ...size, "aria-label": "Services and their calls" }, ...edges, ...shapes);
}

export function legend({ services, calls }: Selection): Child[] {
  const protocols = new Set(
    [...services.filter(({ ports }) => ports.length > 0), ...calls].map(({ protocol }) => protocol),
  );
  return [
    ...[...protocols].toSorted().map((protocol) => html("li", { "data-protocol": protocol }, protocol)),
    calls.some(({ via }) => via !== undefined) && html("li", { class: "routed" }, "route backend"),
  ];
}
