import { existsSync, watch, type FSWatcher } from "node:fs";
import { basename, dirname } from "node:path";

const RETRY_MS = 1000;

/**
 * Reports the names that change in a folder, or no name when any may have. The folder need not exist, and may be
 * replaced. It keeps no process alive. Returns a function that stops it.
 */
export function watchFolder(folder: string, changed: (name?: string) => void, failed: (error: unknown) => void) {
  let watchers: FSWatcher[] = [];
  let retry: NodeJS.Timeout | undefined;
  let failing = false;

  function stop(): void {
    clearTimeout(retry);
    for (const watcher of watchers) watcher.close();
    watchers = [];
  }

  function restart(): void {
    start();
    changed();
  }

  function add(path: string, listener: (name: string | null) => void): void {
    watchers.push(watch(path, { persistent: false }, (_, name) => listener(name)).on("error", restart));
  }

  /** From the top down, so that a folder made meanwhile is either found or reported. */
  function watchComing(path: string, depth: number): void {
    const parent = dirname(path);
    if (parent === path) return;
    if (depth > 1 || !existsSync(parent)) watchComing(parent, depth - 1);
    try {
      add(parent, (name) => {
        if (name === null || name === basename(path) || name === basename(parent)) restart();
      });
    } catch (error) {
      // A parent that we may not list matters only while the folder is missing.
      if (existsSync(parent) && !existsSync(path)) throw error;
    }
  }

  function start(): void {
    stop();
    try {
      watchComing(folder, 2);
      if (existsSync(folder)) add(folder, (name) => changed(name ?? undefined));
      failing = false;
    } catch (error) {
      if (!failing) failed(error);
      failing = true;
      retry = setTimeout(restart, RETRY_MS).unref();
    }
  }

  start();
  return stop;
}
