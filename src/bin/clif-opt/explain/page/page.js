// The address is `#FUNCTION/VIEW/KEY/BLAMED`. All that changes the page changes the address.

const main = document.querySelector("main");
const footer = document.querySelector("footer");
const chooser = document.querySelector("select");
const HINT = "Select a load or a store to see its clobber. In a listing, ↑ and ↓ select, and Enter goes to the clobber.";
/** Below this scale the text of a graph cannot be read. */
const LEGIBLE = 0.62;
/** How far from a block its memory edges pass. Other blocks keep twice as far away. */
const GUTTER = 8;

const all = (root, selector) => [...root.querySelectorAll(selector)];
const keyed = (root, key) => (root && key ? all(root, `[data-key="${CSS.escape(key)}"]`) : []);
const current = { function: null, view: null, section: null };

/** The view of one graph. */
class Camera {
  static of(section) {
    const svg = section?.querySelector("svg.graph");
    return svg && (svg.camera ??= new Camera(svg));
  }

  constructor(svg) {
    Object.assign(this, { svg, scene: svg.firstElementChild, x: 0, y: 0, scale: 1 });
    svg.addEventListener("wheel", (event) => {
      event.preventDefault();
      if (!event.ctrlKey && !event.metaKey) return this.pan(-event.deltaX, -event.deltaY);
      const { left, top } = svg.getBoundingClientRect();
      this.zoom(Math.exp(-event.deltaY / 300), event.clientX - left, event.clientY - top);
    }, { passive: false });
    svg.addEventListener("pointerdown", () => (this.dragged = 0));
    svg.addEventListener("pointermove", ({ buttons, movementX, movementY }) => {
      if (buttons !== 1) return;
      this.dragged += Math.abs(movementX) + Math.abs(movementY);
      this.pan(movementX, movementY);
    });
    svg.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
      const command = { "+": "in", "=": "in", "-": "out", 0: "fit" }[event.key];
      if (event.ctrlKey || event.metaKey || event.altKey || !(step || command)) return;
      event.preventDefault();
      if (step) this.pan(80 * step[0], 80 * step[1]);
      else this.obey(command);
    });
  }

  obey(command) {
    if (command === "fit") this.frame(this.scene.getBBox());
    else this.zoom(command === "in" ? 1.4 : 1 / 1.4, this.svg.clientWidth / 2, this.svg.clientHeight / 2);
  }

  pan(dx, dy) {
    this.x += dx;
    this.y += dy;
    this.scene.setAttribute("transform", `translate(${this.x} ${this.y}) scale(${this.scale})`);
  }

  zoom(factor, x, y) {
    const scale = Math.min(4, Math.max(0.002, this.scale * factor));
    const change = scale / this.scale - 1;
    this.scale = scale;
    this.pan((this.x - x) * change, (this.y - y) * change);
  }

  scaleFor(box) {
    return Math.min(1, this.svg.clientWidth / (box.width + 60), this.svg.clientHeight / (box.height + 80));
  }

  frame(box, scale = this.scaleFor(box)) {
    this.scale = scale;
    this.x = this.svg.clientWidth / 2 - (box.x + box.width / 2) * scale;
    this.y = this.svg.clientHeight / 2 - (box.y + box.height / 2) * scale;
    this.pan(0, 0);
  }

  sees({ x, y, width, height }) {
    const [left, top] = [this.x + x * this.scale, this.y + y * this.scale];
    return left >= 0 && top >= 0 && left + width * this.scale <= this.svg.clientWidth
      && top + height * this.scale <= this.svg.clientHeight;
  }

  /** Shows all of `elements` if they can be read together, and otherwise the first. */
  reveal(elements) {
    const boxes = elements.map((element) => element.getBBox());
    const box = boxes.reduce((a, b) => {
      const [x, y] = [Math.min(a.x, b.x), Math.min(a.y, b.y)];
      const [right, bottom] = [Math.max(a.x + a.width, b.x + b.width), Math.max(a.y + a.height, b.y + b.height)];
      return { x, y, width: right - x, height: bottom - y };
    });
    if (this.isAimed && this.scale >= LEGIBLE && this.sees(box)) return;
    this.isAimed = true;
    const whole = this.scene.getBBox();
    if (this.scaleFor(whole) >= LEGIBLE) return this.frame(whole);
    if (this.scaleFor(box) >= LEGIBLE) return this.frame(box);
    const { x, y, width } = boxes[0];
    this.frame({ x, y, width, height: (0.6 * this.svg.clientHeight) / LEGIBLE }, LEGIBLE);
  }

  /** Draws a line from one row to another, through the gaps between blocks. */
  connect(from, to, kind) {
    const blocks = all(this.scene, "rect").map((rect) => rect.getBBox());
    const layers = [...Map.groupBy(blocks, (box) => box.y)].sort(([a], [b]) => a - b);
    const end = (element) => {
      const block = element.closest(".block");
      const [box, row] = [block.querySelector("rect"), element === block ? block.querySelector("text") : element]
        .map((part) => part.getBBox());
      return { x: box.x + box.width, y: row.y + row.height / 2, layer: layers.findIndex(([y]) => y === box.y) };
    };
    const [start, goal] = [end(from), end(to)];
    const step = Math.sign(goal.layer - start.layer);
    // A block's own gutter is free only within its layer, so every move sideways is above one.
    const above = (layer) => layers[layer][0] - 2 * GUTTER;
    let x = start.x + GUTTER;
    let path = `M${start.x} ${start.y}H${x}`;
    for (let layer = start.layer + step; layer !== goal.layer; layer += step) {
      const obstacle = layers[layer][1].find((box) => box.x - GUTTER < x && x < box.x + box.width + GUTTER);
      if (obstacle) path += `V${above(step > 0 ? layer : layer + 1)}H${(x = obstacle.x + obstacle.width + GUTTER)}`;
    }
    if (step !== 0 || goal.x !== start.x) path += `V${above(step < 0 ? goal.layer + 1 : goal.layer)}H${goal.x + GUTTER}`;
    const line = document.createElementNS(this.svg.namespaceURI, "path");
    line.setAttribute("d", `${path}V${goal.y}H${goal.x}`);
    line.classList.add("memory", kind);
    this.scene.append(line);
  }
}

/** Scrolls `listing` to show both rows if they fit, and otherwise the first. */
function scrollTo(listing, rows, isHeading) {
  const span = (rows) => [Math.min(...rows.map((row) => row.offsetTop)), Math.max(...rows.map((row) => row.offsetTop + row.offsetHeight))];
  let [top, bottom] = span(rows);
  if (bottom - top > listing.clientHeight - 20) [top, bottom] = span(rows.slice(0, 1));
  if (isHeading && top === rows.at(-1).offsetTop) listing.scrollTop = top - 40;
  else if (top < listing.scrollTop || bottom > listing.scrollTop + listing.clientHeight) {
    listing.scrollTop = (top + bottom - listing.clientHeight) / 2;
  }
}

function describe(row) {
  const link = document.createElement("a");
  link.href = `#${current.function}/${current.view}/${row.dataset.key}`;
  link.textContent = (row.dataset.line ? `line ${row.dataset.line}: ` : "") + (row.dataset.state ?? row.textContent.trim());
  return link;
}

/** Marks `key`, and what it blames, in the listing and the graph of `section`. */
function select(section, key, blamed) {
  const [listing, camera] = [section.querySelector(".listing"), Camera.of(section)];
  const named = (key) => (key === "entry" ? section.querySelector("[data-entry]")?.dataset.key : key);
  for (const old of all(section, ".picked, .blamed")) {
    old.classList.remove("picked", "blamed");
    old.removeAttribute("aria-selected");
  }
  all(section, "path.memory").forEach((old) => old.remove());
  const [row] = keyed(listing, key);
  const cause = blamed ? "because of" : "clobber:";
  blamed ??= named(row?.dataset.clobber);
  const [culprit] = keyed(listing, blamed);
  keyed(section, blamed).forEach((element) => element.classList.add("blamed"));
  keyed(section, key).forEach((element) => element.classList.add("picked"));
  row?.setAttribute("aria-selected", true);
  if (row && camera) footer.replaceChildren(describe(row), ...(culprit ? [`  ←  ${cause} `, describe(culprit)] : []));
  else if (row?.matches(".loop")) footer.replaceChildren("In the ", describe(row));
  else footer.textContent = camera ? HINT : "Numbers on the left are lines of the input.";

  const focus = key ?? section.dataset.hot;
  // While the arrow keys move through a listing, it follows them and not the clobber.
  const wanted = [...(current.isStepping ? [] : [culprit]), ...keyed(listing, focus).slice(0, 1)].filter(Boolean);
  const change = listing?.querySelector(".added, .removed");
  if (wanted.length) scrollTo(listing, wanted, !current.isStepping && !current.isClicking && focus.startsWith("block"));
  else if (change) scrollTo(listing, [change]);
  if (!camera) return;

  const drawn = (key) => keyed(camera.svg, key)[0];
  const home = row && !row.matches(".head") ? all(listing, ".head").findLast((head) => head.offsetTop <= row.offsetTop) : null;
  const subject = drawn(focus) ?? drawn(home?.dataset.key) ?? camera.svg.querySelector(".block");
  if (!subject) return;
  const seen = named(row?.dataset.sees);
  if (drawn(seen) && seen !== blamed) camera.connect(subject, drawn(seen), "sees");
  if (drawn(blamed)) camera.connect(subject, drawn(blamed), "clobber");
  for (const edge of all(camera.svg, "path.branch")) {
    edge.classList.toggle("near", edge.dataset.from === key || edge.dataset.to === key);
  }
  // The blocks of a loop follow its header.
  const blocks = all(camera.svg, ".block");
  const body = blocks.slice(blocks.indexOf(subject)).slice(0, subject.dataset.blocks ?? 0);
  const clobber = drawn(blamed);
  camera.reveal([clobber?.querySelector("text") ?? clobber, subject, ...body].filter(Boolean));
}

function showFindings(header, takesFocus) {
  for (const group of all(main, ".group")) {
    const isAbout = group.dataset.loops.split(" ").includes(header);
    group.classList.toggle("current", isAbout);
    if (isAbout && takesFocus !== null) group.parentElement.scrollTop = group.offsetTop;
    if (isAbout && takesFocus) group.querySelector("a").focus();
  }
}

function follow() {
  let [index, view, key, blamed] = location.hash.slice(1).split("/");
  if (!document.getElementById(`function-${index}`)) index = document.body.dataset.start;
  const isNew = index !== current.function;
  if (isNew) main.replaceChildren(document.getElementById(`function-${index}`).content.cloneNode(true));
  chooser.value = current.function = index;
  const sections = all(main, "section");
  const section = sections.find((it) => it.dataset.view === view) ?? sections[0];
  footer.textContent = "";
  if (!section) return;
  Object.assign(current, { section, view: section.dataset.view });
  sections.forEach((it) => (it.hidden = it !== section));
  const isPass = current.view.startsWith("pass");
  main.querySelector(".steps").hidden = !isPass;
  for (const link of all(main, "nav a, .steps a")) {
    link.ariaCurrent = link.hash === `#${index}/${current.view}` || (isPass && "passes" in link.dataset) ? "page" : null;
  }
  main.querySelector(".steps [aria-current]")?.scrollIntoView({ block: "nearest" });
  select(section, key, blamed);
  const hot = main.querySelector('[data-view="code"]').dataset.hot;
  if (isNew) showFindings(current.view === "input" ? hot : (key ?? hot), false);
  else if (key?.startsWith("block") && current.view !== "input") showFindings(key, null);
}

/** Selects `key` in the current view, without a new entry in the history. */
function pick(key, how) {
  history.replaceState(null, "", `#${current.function}/${current.view}/${key}`);
  current[how] = true;
  follow();
  current[how] = false;
}

main.addEventListener("click", (event) => {
  const control = event.target.closest("[data-zoom], [data-findings], [data-key]");
  const camera = Camera.of(current.section);
  if (!control) return;
  const { zoom, findings, key } = control.dataset;
  if (zoom) camera.obey(zoom);
  else if (findings) {
    event.preventDefault();
    showFindings(findings, true);
  } else if (!(control.closest("svg") && camera.dragged > 4) && getSelection().isCollapsed) pick(key, "isClicking");
});

main.addEventListener("keydown", (event) => {
  if (!event.target.matches("[role=listbox]")) return;
  const rows = all(event.target, "[data-key]");
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  // One instruction may be several rows of machine code.
  const keys = [...new Set(rows.map((row) => row.dataset.key))];
  const at = keys.indexOf(event.target.querySelector(".picked")?.dataset.key);
  const top = rows.find((row) => row.offsetTop >= event.target.scrollTop)?.dataset.key;
  const key = step ? (at < 0 ? top : keys[at + step]) : event.key === "Enter" && event.target.querySelector(".blamed")?.dataset.key;
  if (!key) return;
  event.preventDefault();
  pick(key, "isStepping");
});

chooser.addEventListener("change", () => (location.hash = chooser.value));
addEventListener("hashchange", follow);
follow();
