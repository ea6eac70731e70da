// The page can be used with a keyboard and in a narrow window, and can be read.
import { expect, test } from "vitest";
import { describeWithChromium, eventually, openPage } from "../support/browser.ts";
import { largeMesh, shop } from "../support/meshes.ts";
import { caller, endpoint } from "../support/resources.ts";
import { running } from "../support/running.ts";

const PHONE = { viewport: { width: 360, height: 640 } };

/** The region that has the keyboard, and the text of the link or fold in it that does. */
const keyboardAt = (page) =>
  eventually(() =>
    page.evaluate(() => {
      const active = document.activeElement;
      const text = active.matches("a, summary") ? (active.querySelector(".name") ?? active).textContent : [];
      return [active.closest("#details, #list, #graph, #tabs")?.id, text].flat().join(" ");
    }),
  );

/** Whether the window and the boxes around the element show all of it. */
const isInSight = (page, selector) =>
  page
    .locator(selector)
    .evaluate(
      (element) =>
        new Promise((resolve) =>
          new IntersectionObserver(([entry]) => resolve(entry.intersectionRatio > 0.98)).observe(element),
        ),
    );

describeWithChromium("using the page in a browser", () => {
  test("the keyboard follows the panel in and out, and an update moves neither it nor the scroll", async () => {
    const run = await running(largeMesh(300));
    const { page, shows } = await openPage(run);
    const scroll = () => page.locator("#details").evaluate(({ scrollTop }) => scrollTop);
    await page.locator("#list a").first().press("Enter");
    await keyboardAt(page).toBe("details");
    await page.keyboard.press("/");
    await page.keyboard.press("Tab");
    await keyboardAt(page).toBe("details ×");

    await page.locator("#details summary").press("Enter");
    await page.locator('#details a:text-is("svc-250")').focus();
    const scrolled = await scroll();
    expect(scrolled).toBeGreaterThan(1000);
    run.write([caller("zeta", { 1: "svc-0" })], "more.yaml");
    await shows("#details summary").toEqual(["and 280 more"]);
    await keyboardAt(page).toBe("details svc-250");
    expect(await scroll()).toBe(scrolled);

    await page.setViewportSize({ width: 1200, height: 400 });
    await page.keyboard.press("Enter");
    await shows("#details h2").toEqual(["svc-250"]);
    await keyboardAt(page).toBe("details");
    expect(await scroll()).toBe(0);
    await page.keyboard.press("Escape");
    await eventually(() => page.isVisible("#details")).toBe(false);
    await keyboardAt(page).toMatch(/^list/);

    for (const [region, name] of [
      ["list", "svc-7"],
      ["graph", "svc-0"],
    ]) {
      await page.locator(`#${region} a[href$="${name}"]`).press("Enter");
      await keyboardAt(page).toBe("details");
      await page.locator(".close").press("Enter");
      await keyboardAt(page).toBe(`${region} ${name}`);
    }
    await page.locator('#tabs a:has-text("Proxies")').press("Enter");
    await shows("tbody tr").toHaveLength(200);
    await keyboardAt(page).toBe("tabs Proxies301");
  });

  test("a link scrolls to its node and its row, and the panel fits a window of any width", async () => {
    const chain = Array.from({ length: 36 }, (_, at) => caller(`hop-${at}`, { 1: `stop-${at % 3}` }));
    const run = await running([...chain, endpoint("z", "zebra", "http", 80)]);
    for (const width of [1440, 900, 700, 360]) {
      const { page, shows } = await openPage(run, "#service=service/zebra", { viewport: { width, height: 640 } });
      await shows(".zone code").toHaveLength(1);
      for (const selector of [".node.focus", "#details", ".close", ...(width < 900 ? [] : ["#list [aria-current]"])])
        expect(await isInSight(page, selector), `${selector} at ${width}`).toBe(true);
    }
  });

  test("no tab is wider than a phone", async () => {
    const { page, shows } = await openPage(await running(shop()), "", PHONE);
    for (const tab of ["Services", "Proxies", "Diagnostics"]) {
      await page.click(`#tabs :text("${tab}")`);
      await shows("#tabs [aria-current]").toEqual([expect.stringContaining(tab)]);
      const overflows = (all) => all.map(({ scrollWidth, clientWidth }) => scrollWidth - clientWidth);
      expect(await page.locator("html, #table").evaluateAll(overflows)).toEqual([0, 0]);
    }
  });

  test("long names are shown whole, inside their nodes and their rows", async () => {
    const names = ["east", "west"].map((side) => `invoice-renderer-eu-${side}-primary_billing_svc_8080`);
    names.push("W".repeat(60));
    const run = await running(names.map((name, at) => endpoint(`d-${at}`, name, "http", 80)));
    const { page, texts, shows } = await openPage(run);
    await shows(".node .name").toEqual(names);
    expect(await texts("#list .name")).toEqual(names);
    const spilling = await page.locator(".node text:not(.mark), #list .name").evaluateAll((all) =>
      all.filter((text) => {
        const frame = text.parentElement.querySelector(".box") ?? text.parentElement;
        const [inner, outer] = [text.getBoundingClientRect(), frame.getBoundingClientRect()];
        const isCut = text instanceof HTMLElement && text.scrollWidth > text.clientWidth;
        return isCut || inner.right > outer.right || inner.bottom > outer.bottom;
      }),
    );
    expect(spilling).toEqual([]);
  });

  test.for(["light", "dark"])("every badge and text has a contrast of 4.5 or more, in %s", async (colorScheme) => {
    const { page, shows } = await openPage(await running(shop()), "#service=service/checkout", { colorScheme });
    await shows(".zone").toHaveLength(2);
    const contrasts = await page.evaluate(() => {
      const kinds = {
        protocol: ["http", "http2", "grpc", "tcp", "udp", "kafka", "tls", "mysql", "unknown"],
        state: ["synced", "pending", "waiting", "rejected", "offline", "warning", "error"],
      };
      for (const [kind, values] of Object.entries(kinds))
        for (const value of values) {
          const badge = Object.assign(document.createElement("span"), { className: "badge", textContent: value });
          badge.dataset[kind] = value;
          document.querySelector("#details").append(badge);
        }
      // A canvas blends the layers of colour as the page does. The formulas are WCAG 2's.
      const canvas = document.createElement("canvas").getContext("2d");
      const luminance = (layers) => {
        for (const colour of layers) Object.assign(canvas, { fillStyle: colour }).fillRect(0, 0, 1, 1);
        const [red, green, blue] = Array.from(canvas.getImageData(0, 0, 1, 1).data, (byte) =>
          byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4,
        );
        return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05;
      };
      const behind = (element) =>
        element ? [...behind(element.parentElement), getComputedStyle(element).backgroundColor] : [];
      return Array.from(
        document.querySelectorAll(".badge, .count, .muted, .unready, h3, li a, .node text"),
        (element) => {
          const { color, fill } = getComputedStyle(element);
          const [paper, ink] = [luminance(behind(element)), luminance([element.matches("text") ? fill : color])];
          return [element.textContent, Math.max(paper / ink, ink / paper)];
        },
      );
    });
    expect(contrasts.map(([text]) => text)).toEqual(expect.arrayContaining(["tcp", "udp", "postgres"]));
    expect(contrasts.filter(([, contrast]) => contrast < 4.5)).toEqual([]);
  });
});
