// Opens the page of `explain --html` in Chromium. `run` builds what this needs.
//
// CLIF_OPT and CHROMIUM name the two programs. With SCREENSHOTS=DIR, each view is saved there.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { after, describe, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { chromium } from "playwright-core";

const root = fileURLToPath(new URL("../..", import.meta.url));
const scratch = mkdtempSync(join(tmpdir(), "clif-opt-page-"));
const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim(),
  args: ["--disable-gpu", "--disable-quic"],
});
after(async () => {
  await browser.close();
  rmSync(scratch, { recursive: true });
});

const repeat = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join("");

function written(name, text) {
  writeFileSync(join(scratch, name), text);
  return join(scratch, name);
}

const interpreter = written("interpreter.clif", `function %interpret(i64, i64) -> i64 {
    fn0 = %helper(i64)
block0(v0: i64, v1: i64):
    jump block1(v1)
block1(v2: i64):
    v3 = uload8.i32 v2
    v4 = iconst.i64 1
    v5 = iadd v2, v4
    br_table v3, block2, [${repeat(129, (arm) => `block${10 + arm}, `)}block139]
${repeat(130, (arm) => `block${10 + arm}:
    v${100 + 2 * arm} = load.i64 v0+${8 * (arm % 16)}
    v${101 + 2 * arm} = ${["iadd", "imul", "bxor"][arm % 3]} v${100 + 2 * arm}, v5
    store v${101 + 2 * arm}, v0+${8 * arm}
    ${arm % 9 ? "jump block1(v5)" : `call fn0(v0)\n    brif v${101 + 2 * arm}, block1(v5), block2`}
`)}block2:
    return v5
}
`);

/** The load of the last line is clobbered by the store of the first, 200 accesses above. */
const longBlock = written("long-block.clif", `function %long(i64, i64) -> i64 {
    region0 = 0 "</template><script>throw 1</script>"
block0(v0: i64, v1: i64):
    store region0 v1, v0
${repeat(200, (field) => `    store v1, v0+${8 + 8 * field}\n`)}    v2 = load.i64 v0
    return v2
}
`);

async function open(file, ...options) {
  const html = join(scratch, `${basename(file)}.html`);
  execFileSync(process.env.CLIF_OPT ?? join(root, "target/debug/clif-opt"), ["explain", file, "--html", html, ...options]);
  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(10_000);
  page.on("pageerror", (error) => assert.fail(error));
  await page.goto(pathToFileURL(html).href);
  const shoot = (view) => process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${basename(file, ".clif")}-${view}.png`) });
  return { page, shoot, shown: page.locator("section:not([hidden])") };
}

/** Clicks a link, and waits until the page has followed it. */
async function follow(link) {
  await link.click();
  await settle(link.page());
}

const settle = (page) => page.evaluate(() => new Promise((done) => setTimeout(() => requestAnimationFrame(done))));

/** Whether the start of an element lies within its pane, at a size that can be read. */
const isInView = (locator) => locator.first().evaluate((element) => {
  const [box, pane] = [element, element.closest(".listing, svg, aside")].map((it) => it.getBoundingClientRect());
  return box.height >= 7 && box.top >= pane.top - 1 && box.top + 7 <= pane.bottom && box.left >= pane.left - 1 && box.left + 30 <= pane.right;
});

/** The edges that pass through a block, found by walking along each as the browser draws it. */
const crossings = (section) => section.evaluate((section) => {
  const boxes = [...section.querySelectorAll("rect")].map((rect) => rect.getBBox());
  const crosses = (path) => {
    for (let at = 0, length = path.getTotalLength(); at < length; at += 20) {
      const { x, y } = path.getPointAtLength(at);
      if (boxes.some((box) => x > box.x + 1 && x < box.x + box.width - 1 && y > box.y + 1 && y < box.y + box.height - 1)) return true;
    }
  };
  return [...section.querySelectorAll(".scene path")].filter(crosses).map((path) => path.outerHTML);
});

const kernels = ["reference/managed-matmul", "kernels/managed-lcs", "kernels/emulator-bytecode"]
  .map((name) => join(root, `benches/${name}.clif`));
for (const file of [...kernels, interpreter]) {
  describe(basename(file), async () => {
    const { page, shoot, shown } = await open(file);
    const view = (name) => follow(page.locator("nav").getByText(name, { exact: true }));

    test("each graph opens at the hot loop, and no edge crosses a block", async () => {
      for (const name of ["input", "output"]) {
        if (name !== "input") await view(name);
        await shoot(name);
        const hot = `[data-key="${await shown.getAttribute("data-hot") ?? "block0"}"]`;
        assert.ok(await isInView(shown.locator(`.listing ${hot}`)), `the ${name}'s listing`);
        assert.ok(await isInView(shown.locator(`svg ${hot} .title`)), `the ${name}'s graph`);
        assert.ok(await shown.locator("path.branch").count() > 0);
        assert.equal(await shown.locator("path.memory").count(), 0);
        assert.deepEqual(await crossings(shown), []);
        assert.equal(await shown.locator("svg .block").count(), await shown.locator(".listing .head").count());
      }
    });

    test("the machine code opens at the hot loop, under the graph's label", async () => {
      await view("output");
      const hot = `[data-key="${await shown.getAttribute("data-hot")}"]`;
      const label = await shown.locator(`.listing ${hot} .label`).textContent();
      await view("machine code");
      await shoot("code");
      assert.match(label, /^loop at block\d+/);
      assert.equal(await shown.locator(`.loop${hot}`).textContent(), label);
      assert.ok(await isInView(shown.locator(`.loop${hot}`)));
    });

    test("the hot loop's machine code is one click from its finding, and back", async () => {
      await page.goto(page.url().split("#")[0]);
      const link = page.locator(".group.current .finding a.code").first();
      assert.ok(await isInView(link));
      await follow(link);
      const hot = shown.locator(`.loop[data-key="${await shown.getAttribute("data-hot")}"]`);
      assert.equal(await shown.getAttribute("data-view"), "code");
      // In a long loop the view goes to the finding's own instruction, and the footer names the loop.
      assert.ok(await isInView(hot) || await isInView(shown.locator(".blamed")));
      assert.equal(await page.locator("footer a").textContent(), await hot.textContent());
      await page.locator("aside").evaluate((aside) => (aside.scrollTop = aside.scrollHeight));
      await follow(hot.locator("a"));
      assert.ok(await isInView(page.locator(".group.current h3")));
    });

    test("a selected access shows its clobber, by an edge that crosses no block", async () => {
      await view("input");
      const loads = shown.locator(".listing .use[data-clobber]");
      for (const load of [loads.first(), loads.last()]) {
        await follow(load);
        assert.ok(await isInView(shown.locator(".listing .blamed")));
        assert.ok(await isInView(shown.locator("svg text.blamed, svg .blamed > .title")));
        assert.equal(await shown.locator("path.clobber").count(), 1);
        assert.deepEqual(await crossings(shown), []);
      }
      await shoot("clobber");
    });
  });
}

test("a finding leads to its pass, whose changes have the loops' labels", async () => {
  const { page, shoot, shown } = await open(kernels[0]);
  const link = page.locator(".group.current .finding a.pass").first();
  const pass = (await link.textContent()).replace("pass ", "");
  await follow(link);
  await shoot("pass");
  assert.equal(await page.locator(".steps [aria-current]").textContent(), pass);
  assert.ok(await isInView(shown.locator(".added, .removed")));
  assert.match(await shown.locator(".label").allTextContents().then(String), /loop at block\d+/);
  const output = await page.locator('[data-view="code"] .loop').allTextContents();
  assert.match(String(output), /fast/);
  assert.match(String(output), /fallback/);
});

test("a graph can be fitted, zoomed and dragged", async () => {
  const { page, shoot, shown } = await open(interpreter);
  const box = () => shown.locator(".scene").boundingBox();
  const pane = await shown.locator("svg.graph").boundingBox();
  await shown.getByText("fit", { exact: true }).click();
  await shoot("fit");
  const fitted = await box();
  assert.ok(fitted.x >= pane.x && fitted.x + fitted.width <= pane.x + pane.width);
  assert.ok(fitted.y >= pane.y && fitted.y + fitted.height <= pane.y + pane.height);
  await shown.locator("svg.graph").press("+");
  const zoomed = await box();
  assert.ok(zoomed.width > 1.3 * fitted.width);
  await page.mouse.move(pane.x + 100, pane.y + 100);
  await page.mouse.down();
  await page.mouse.move(pane.x + 160, pane.y + 100);
  await page.mouse.up();
  assert.equal(Math.round((await box()).x - zoomed.x), 60);
});

test("every access is drawn, each view has an address, and the keyboard reaches it", async () => {
  const { page, shown } = await open(longBlock, "--passes", "none");
  assert.equal(await shown.locator("svg text[data-key]").count(), 202);
  while (!(await page.evaluate(() => document.activeElement.matches(".listing")))) await page.keyboard.press("Tab");
  for (let row = 0; row < 203; row++) await page.keyboard.press("ArrowDown");
  const line = async (selector) => {
    const number = await shown.locator(selector).getAttribute("data-line");
    return readFileSync(longBlock, "utf8").split("\n")[number - 1].trim();
  };
  assert.equal(await line(".listing .picked"), "v2 = load.i64 v0");
  assert.ok(await isInView(shown.locator(".listing .picked")));
  await page.reload();
  assert.equal(await line(".listing .blamed"), "store region0 v1, v0");
  assert.ok(await isInView(shown.locator(".listing .blamed")));
  await shown.locator(".listing").press("Enter");
  assert.equal(await line(".listing .picked"), "store region0 v1, v0");

  await page.locator("nav").getByText("machine code").press("Enter");
  await settle(page);
  assert.equal(await shown.getAttribute("data-view"), "code");
  await page.goBack();
  await settle(page);
  assert.equal(await shown.getAttribute("data-view"), "input");
});
