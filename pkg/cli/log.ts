import { styleText } from "node:util";
import { pino } from "pino";
import { withKeysHidden } from "../envoy/redact.ts";
import { printable } from "../model/diagnostic.ts";
import type { Logger } from "../xds/logger.ts";

const COLOURS = { debug: "gray", info: "cyan", warn: "yellow", error: "red" } as const;

interface Entry extends Record<string, unknown> {
  level: keyof typeof COLOURS;
  time: number;
  msg: string;
}

/** What JSON leaves as it is, though it can break a line, reorder one or drive a terminal. */
const escaped = (text: string) =>
  text.replaceAll(
    /[\u007f-\u009f\u2028\u2029\p{Bidi_Control}]/gu,
    (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );

function readable({ level, time, msg, ...fields }: Entry, coloured: boolean): string {
  const paint = (colour: Parameters<typeof styleText>[0], text: string) =>
    coloured ? styleText(colour, text, { validateStream: false }) : text;
  const pairs = Object.entries(fields).flatMap(([key, value]) => {
    if (value === null) return [];
    const text = typeof value === "string" && /^[\w.:/@[\]-]+$/.test(value) ? value : escaped(JSON.stringify(value));
    return paint("dim", `${printable(key)}=`) + text;
  });
  const clock = new Date(time).toTimeString().slice(0, 8);
  return [
    paint("dim", clock),
    paint(COLOURS[level], level.toUpperCase().padEnd(5)),
    escaped(printable(msg)),
    ...pairs,
  ].join(" ");
}

/** Logs to standard error: JSON lines, or on a terminal, lines for people. Either way, one entry is one line. */
export function createLogger(level: string): Logger {
  const { stderr } = process;
  const write = (json: string) => {
    const entry = withKeysHidden<Entry>(JSON.parse(json));
    stderr.write(`${stderr.isTTY ? readable(entry, stderr.hasColors()) : escaped(JSON.stringify(entry))}\n`);
  };
  // Losing whoever reads the log is no reason to stop serving.
  stderr.on("error", () => {});
  return pino({ level, base: undefined, formatters: { level: (name) => ({ level: name }) } }, { write });
}
