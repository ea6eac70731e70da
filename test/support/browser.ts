// The page at /gui in headless Chromium.
import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium, type Browser, type BrowserContextOptions } from "playwright-core";
import { afterAll, beforeAll, describe, expect, onTestFinished } from "vitest";
import { announceSkip } from "./announce-skip.ts";

const onPath = (name: string) => (process.env.PATH ?? "").split(delimiter).map((dir) => join(dir, name));
const CHROMIUM = process.env.CHROMIUM_BIN ?? ["chromium", "chromium-browser"].flatMap(onPath).find(existsSync);

let browser: Browser;

export const eventually = <T>(read: () => T) => expect.poll(read, { timeout: 30_000 });

export function describeWithChromium(name: string, tests: () => void): void {
  if (!CHROMIUM) announceSkip(name, "There is no chromium on PATH; install it, or set CHROMIUM_BIN.");
  describe.skipIf(!CHROMIUM)(name, () => {
    beforeAll(async () => {
      const quiet = [
        "--disable-gpu",
        "--disable-quic",
        "--disable-background-networking",
        "--disable-component-update",
      ];
      browser = await chromium.launch({ executablePath: CHROMIUM!, args: quiet });
    });
    afterAll(() => browser?.close());
    tests();
  });
}

/** The test fails if the page throws, breaks its policy, opens a dialog, or asks anything of another origin. */
export async function openPage(
  { origin, basePath = "" }: { origin: string; basePath?: string },
  hash = "",
  options: BrowserContextOptions = {},
) {
  const page = await browser.newPage({ viewport: { width: 1440, height: 720 }, ...options });
  const [faults, requests] = [[] as string[], [] as string[]];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("dialog", (dialog) => faults.push(`dialog: ${dialog.message()}`));
  page.on("console", (line) => /Content.Security.Policy|Trusted/i.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => requests.push(`${request.method()} ${new URL(request.url()).origin}`));
  onTestFinished(async () => {
    await page.close();
    expect([faults, new Set(requests)]).toEqual([[], new Set([`GET ${origin}`])]);
  });
  const response = await page.goto(`${origin}${basePath}/gui${hash}`);
  const texts = (selector: string) => page.locator(selector).allTextContents();
  return { page, response, texts, shows: (selector: string) => eventually(() => texts(selector)) };
}
