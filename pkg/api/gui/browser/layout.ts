// A layered layout: calls run from left to right, and a call that skips a column has a lane of its own through it.
/** A node is taller than this if its text takes more lines. */
export const NODE = { width: 148, height: 46 };
const COLUMN = NODE.width + 60;
const LANE = 4;
const GAP = 16;
const SWEEPS = 8;

export interface Point {
  x: number;
  y: number;
}

interface Link {
  from: string;
  to: string;
}

interface Layout<L> {
  /** The middle of each node's left side. */
  nodes: Map<string, Point>;
  /** From left to right, without the ends. A `backward` link closes a cycle, and so points left. */
  links: { link: L; backward: boolean; lanes: Point[] }[];
  width: number;
  height: number;
}

interface Cell extends Point {
  height: number;
  left: Cell[];
  right: Cell[];
}

/** An order in which links point forward: all of them if there is no cycle, and otherwise most. */
function callOrder(ids: readonly string[], links: readonly Link[]): string[] {
  const rest = new Set(ids);
  const [front, back]: [string[], string[]] = [[], []];
  while (rest.size > 0) {
    const open = links.filter(({ from, to }) => rest.has(from) && rest.has(to));
    const degree = (id: string, end: keyof Link) => open.filter((link) => link[end] === id).length;
    const nodes = Array.from(rest, (id) => ({ id, calls: degree(id, "from"), callers: degree(id, "to") }));
    const { id, calls } =
      nodes.find((node) => node.calls === 0 || node.callers === 0) ??
      nodes.reduce((best, node) => (node.calls - node.callers > best.calls - best.callers ? node : best));
    if (calls === 0) back.unshift(id);
    else front.push(id);
    rest.delete(id);
  }
  return [...front, ...back];
}

const mean = (values: number[]) => values.reduce((sum, value) => sum + value, 0) / values.length;

/** Puts each cell as near the middle of its neighbours as it can be without overlapping another. */
function settle(column: Cell[], neighbours: (cell: Cell) => Cell[]): void {
  for (const cell of column) if (neighbours(cell).length > 0) cell.y = mean(neighbours(cell).map(({ y }) => y));
  column.sort((a, b) => a.y - b.y);
  // Cells that would overlap are pooled, and a pool moves as one.
  const pools: { cell: Cell; offset: number }[][] = [];
  const shift = (pool: (typeof pools)[number]) => mean(pool.map(({ cell, offset }) => cell.y - offset));
  let top = 0;
  for (const cell of column) {
    let pool = [{ cell, offset: top + cell.height / 2 }];
    top += cell.height + GAP;
    for (let last = pools.at(-1); last && shift(last) > shift(pool); last = pools.at(-1)) {
      pool = [...last, ...pool];
      pools.pop();
    }
    pools.push(pool);
  }
  for (const pool of pools) {
    const by = shift(pool);
    for (const { cell, offset } of pool) cell.y = by + offset;
  }
}

/** Links must join two different nodes among `ids`. Nodes that have none go in a grid below the rest. */
export function layered<L extends Link>(
  ids: readonly string[],
  links: readonly L[],
  heightOf: (id: string) => number = () => NODE.height,
): Layout<L> {
  const linked = new Set(links.flatMap(({ from, to }) => [from, to]));
  const order = callOrder(
    ids.filter((id) => linked.has(id)),
    links,
  );
  const spans = links.map((link) => {
    const backward = order.indexOf(link.from) > order.indexOf(link.to);
    return { link, backward, left: backward ? link.to : link.from, right: backward ? link.from : link.to };
  });
  const depths = new Map<string, number>();
  const depth = (id: string) => depths.get(id) ?? 0;
  for (const id of order)
    depths.set(id, Math.max(0, ...spans.filter(({ right }) => right === id).map(({ left }) => depth(left) + 1)));
  for (const id of order.filter((each) => depth(each) === 0))
    depths.set(id, Math.min(...spans.filter(({ left }) => left === id).map(({ right }) => depth(right) - 1)));

  const columns: Cell[][] = [];
  const cellAt = (column: number, height: number): Cell => {
    const cell = { x: column * COLUMN, y: 0, height, left: [], right: [] };
    (columns[column] ??= []).push(cell);
    return cell;
  };
  const nodes = new Map(ids.filter((id) => linked.has(id)).map((id) => [id, cellAt(depth(id), heightOf(id))]));
  const routed = spans.map(({ link, backward, left, right }) => {
    const lanes = Array.from({ length: depth(right) - depth(left) - 1 }, (_, at) => cellAt(depth(left) + 1 + at, LANE));
    const chain = [nodes.get(left) ?? [], lanes, nodes.get(right) ?? []].flat();
    for (const [at, cell] of chain.entries()) {
      cell.left.push(...chain.slice(Math.max(at - 1, 0), at));
      cell.right.push(...chain.slice(at + 1, at + 2));
    }
    return { link, backward, lanes };
  });
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    for (const column of columns.toReversed()) settle(column, ({ right }) => right);
    for (const column of columns) settle(column, ({ left }) => left);
  }
  for (const column of [...columns, ...columns.toReversed()]) settle(column, ({ left, right }) => [...left, ...right]);

  const cells = columns.flat();
  const top = cells.reduce((least, { y, height }) => Math.min(least, y - height / 2), Infinity);
  for (const cell of cells) cell.y -= top;
  const bottom = (all: Cell[]) => all.reduce((most, { y, height }) => Math.max(most, y + height / 2), 0);
  const across = Math.max(columns.length, 4);
  const loose = ids.filter((id) => !linked.has(id));
  let rowTop = cells.length > 0 ? bottom(cells) + 2 * GAP : 0;
  while (loose.length > 0) {
    const row = loose.splice(0, across);
    for (const [at, id] of row.entries())
      nodes.set(id, Object.assign(cellAt(at, heightOf(id)), { y: rowTop + heightOf(id) / 2 }));
    rowTop += Math.max(...row.map(heightOf)) + GAP;
  }
  const width = Math.max(columns.length - 1, 0) * COLUMN + NODE.width;
  return { nodes, links: routed, width, height: bottom(columns.flat()) };
}
