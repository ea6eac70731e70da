import type { HonoRequest } from "hono";
import { quoted } from "../model/diagnostic.ts";
import { ApiError, invalidParameter } from "./errors.ts";
import { DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE } from "./limits.ts";

export interface Page<Item> {
  total: number;
  items: Item[];
  next: string | null;
}

/** The part of a list that `size` and `offset` ask for. Only that part is `shown`. */
export function page<Each, Item>(request: HonoRequest, all: readonly Each[], shown: (each: Each) => Item): Page<Item> {
  const [size, offset] = [request.query("size") || String(DEFAULT_PAGE_SIZE), request.query("offset") || "0"];
  if (!/^\d+$/.test(size) || Number(size) < 1 || Number(size) > MAX_PAGE_SIZE)
    throw invalidParameter("size", `${quoted(size)} is not a page size; write a number from 1 to ${MAX_PAGE_SIZE}`);
  if (!/^\d+$/.test(offset)) throw new ApiError(400, `${quoted(offset)} is not an offset; write a number from 0`);
  const end = Number(offset) + Number(size);
  const next = new URL(request.url);
  next.searchParams.set("offset", String(end));
  next.searchParams.sort();
  return {
    total: all.length,
    items: all.slice(Number(offset), end).map(shown),
    next: end < all.length ? next.href : null,
  };
}
