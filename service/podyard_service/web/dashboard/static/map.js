// The nodes, one cell each, on a canvas: 50,000 elements would be too slow to lay out.

import { $, el, fill, keepingFocus, listLink, route, styled } from "./dom.js";
import { bar } from "./parts.js";
import { amount, count, percent, resourceName } from "./words.js";

const CORDONED = 1, NOT_READY = 2, PRESSURE = 4; // the bits of a node's state
// The gravest comes first, and colours the cell.
const STATES = new Map([[NOT_READY, "not ready"], [CORDONED, "cordoned"], [PRESSURE, "pressure"]]);
const statesIn = (bits) => [...STATES.keys()].filter((state) => bits & state);
const NOT_OFFERED = 255;
const HEIGHT = 290; // cells shrink to fit this, down to SMALLEST
const SMALLEST = 3, LARGEST = 36;
const TILE = { width: 150, height: 52 }; // for so few nodes that each has room for its name

const unpacked = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
const naturally = new Intl.Collator("en", { numeric: true }).compare;

export class NodeMap {
  version = "";
  #names = [];
  #byName = [];
  #states = [];
  #resources = [];
  #chosen = "cpu";
  #matches = null; // by row, while the filter is a selector
  #problem = "";
  #shown = [];
  #grid = { columns: 1, width: 1, height: 1 };
  #picked = -1;
  #ask;

  /** `ask` fetches the rows that a label selector matches. */
  constructor(ask) {
    this.#ask = ask;
    const canvas = $("map");
    let typing;
    $("node-filter").oninput = () => {
      clearTimeout(typing);
      typing = setTimeout(() => this.#filter(), this.#selector() ? 300 : 0);
    };
    $("node-order").onchange = () => this.#draw();
    $("resources").onclick = ({ target }) => {
      this.#chosen = target.closest("button")?.value ?? this.#chosen;
      keepingFocus(() => this.#draw());
    };
    canvas.onpointermove = (event) => this.#pick(this.#at(event));
    canvas.onpointerleave = canvas.onblur = () => this.#pick(-1);
    canvas.onclick = (event) => this.#open(this.#at(event));
    canvas.onkeydown = (event) => this.#press(event);
    matchMedia("(prefers-color-scheme: dark)").onchange = () => this.#draw();
    addEventListener("resize", () => this.#draw());
  }

  show({ version, names, states, resources }) {
    if (names) {
      this.version = version;
      this.#names = names;
      this.#byName = [...names.keys()].filter((row) => names[row]).sort((a, b) => naturally(names[a], names[b]));
    }
    this.#states = unpacked(states);
    this.#resources = resources.map((each) => ({ ...each, percent: unpacked(each.percent) }));
    this.#filter();
  }

  /** No node's name has any of these characters. */
  #selector() {
    const text = $("node-filter").value.trim();
    return /[=!(/]/.test(text) ? text : "";
  }

  async #filter() {
    const selector = this.#selector();
    let matches = null, problem = "";
    try {
      if (selector) matches = unpacked(await this.#ask(selector));
    } catch (error) {
      [matches, problem] = [[], error.message];
    }
    if (selector !== this.#selector()) return;
    [this.#matches, this.#problem] = [matches, problem];
    this.#draw();
  }

  #draw() {
    if (!$("field").clientWidth) return;
    const resource = this.#resources.find((each) => each.name === this.#chosen) ?? this.#resources[0];
    const load = resource?.percent ?? [];
    const text = $("node-filter").value.trim().toLowerCase();
    const wanted = this.#matches ? (row) => this.#matches[row] : (row) => this.#names[row].includes(text);
    // A node without CPU or memory still belongs on the map; one without GPUs not on theirs.
    const offers = (row) => load[row] !== NOT_OFFERED || !resource.name.includes("/");
    this.#shown = this.#byName.filter((row) => wanted(row) && offers(row));
    if ($("node-order").value === "load") this.#shown.sort((a, b) => (load[b] % NOT_OFFERED) - (load[a] % NOT_OFFERED));
    fill($("node-count"), this.#summary());
    fill($("resources"), this.#resources.map((each) => resourceButton(each, each === resource)));
    this.#paint(load);
    this.#pick(this.#picked);
  }

  #summary() {
    const all = this.#byName.length, shown = this.#shown;
    if (this.#problem) return el("span.problem", this.#problem);
    if (!all) return "none yet; start one with podyard agent";
    const having = ([state, word]) => {
      const n = this.#byName.filter((row) => this.#states[row] & state).length;
      return n > 0 && [", ", listLink("nodes", { state: word }, `${count(n)} ${state === PRESSURE ? "under pressure" : word}`)];
    };
    return [shown.length < all && `${count(shown.length)} of `, listLink("nodes", {}, count(all)), [...STATES].map(having)];
  }

  #paint(load) {
    const canvas = $("map"), room = $("field").clientWidth, scale = devicePixelRatio;
    const { columns, width, height, gap, named } = (this.#grid = gridFor(this.#shown.length, room));
    const tall = Math.ceil(this.#shown.length / columns) * height;
    [canvas.width, canvas.height] = [Math.round(room * scale), Math.round(tall * scale)];
    Object.assign(canvas.style, { width: `${room}px`, height: `${tall}px` });
    const pen = canvas.getContext("2d"), style = getComputedStyle(canvas);
    const colour = (name) => style.getPropertyValue(`--${name}`).trim();
    const ramp = rampOf(["idle", "half", "full"].map(colour));
    const marks = { [CORDONED]: colour("warn-fill"), [PRESSURE]: colour("move"), [NOT_READY]: colour("bad-fill") };
    const labels = named && distinctParts(this.#shown.map((row) => this.#names[row]));
    pen.scale(scale, scale);
    pen.font = `12px ${style.fontFamily}`;
    this.#shown.forEach((row, index) => {
      const x = (index % columns) * width, y = Math.floor(index / columns) * height;
      const level = (load[row] ?? 0) % NOT_OFFERED, mark = this.#states[row] ? marks[statesIn(this.#states[row])[0]] : null;
      pen.fillStyle = mark ?? ramp[level];
      if (width < 10) return pen.fillRect(x, y, width - gap, height - gap);
      pen.beginPath();
      pen.roundRect(x, y, width - gap, height - gap, named ? 6 : width / 7);
      pen.fill();
      if (!named) return;
      const name = labels[index];
      pen.fillStyle = isDark(pen.fillStyle) ? "#fff" : "#10151d";
      pen.fillText(name.length > 20 ? `${name.slice(0, 9)}…${name.slice(-10)}` : name, x + 9, y + 19, width - 24);
      pen.fillText(`${level}%`, x + 9, y + 36);
    });
  }

  #at({ offsetX, offsetY }) {
    const { columns, width, height } = this.#grid, column = Math.floor(offsetX / width);
    return column < columns ? Math.floor(offsetY / height) * columns + column : -1;
  }

  #press(event) {
    const { columns } = this.#grid;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
    if (event.key === "Enter") this.#open(this.#picked);
    if (!step) return;
    event.preventDefault();
    this.#pick(this.#picked < 0 ? 0 : Math.max(0, Math.min(this.#picked + step, this.#shown.length - 1)));
  }

  #open(index) {
    if (!(index in this.#shown)) return;
    location.hash = route("node", this.#names[this.#shown[index]]);
    this.#pick(-1);
  }

  #pick(index) {
    const tip = $("tip"), row = this.#shown[(this.#picked = index)];
    tip.hidden = $("ring").hidden = row === undefined;
    $("map").classList.toggle("on-node", !tip.hidden);
    if (tip.hidden) return;
    const state = this.#states[row];
    const line = ({ name, percent: { [row]: level } }) =>
      level !== NOT_OFFERED && el("div", el("span.dim", resourceName(name)), bar(["busy", level / 100]), `${level}%`);
    fill(tip, el("b", this.#names[row]), statesIn(state).map((each) => el("p.problem", STATES.get(each))), this.#resources.map(line));
    const { columns, width, height, gap } = this.#grid, box = $("map").getBoundingClientRect();
    const left = (index % columns) * width, top = Math.floor(index / columns) * height;
    styled($("ring"), { left: `${left}px`, top: `${top}px`, width: `${width - gap}px`, height: `${height - gap}px` });
    const x = box.left + left, y = box.top + top + height + 8;
    tip.style.left = `${Math.min(x, innerWidth - tip.offsetWidth - 20)}px`;
    tip.style.top = `${y + tip.offsetHeight < innerHeight ? y : y - height - tip.offsetHeight - 16}px`;
  }
}

function resourceButton({ name, requested, allocatable }, chosen) {
  const share = requested / allocatable;
  const button = el(
    "button",
    el("div", el("span.grow", resourceName(name)), el("b", percent(share))),
    bar(["busy", share]),
    el("span.dim", `${amount(name, requested)} of ${amount(name, allocatable)}`),
  );
  button.value = name;
  button.setAttribute("aria-pressed", chosen);
  return button;
}

/** Names for tiles. Long names lose their domains if the rest differs, and then their common start. */
export function distinctParts(names) {
  const host = (name) => name.split(".")[0];
  const hostsDiffer = new Set(names.map(host)).size === names.length;
  const shared = (texts) => {
    let length = 0;
    while (texts.length > 1 && texts.every((text) => length < text.length - 1 && text[length] === texts[0][length])) length++;
    return length;
  };
  const short = names.map((name) => (name.length > 20 && hostsDiffer ? host(name) : name));
  const start = shared(short.filter((name) => name.length > 20));
  return short.map((name) => (name.length > 20 && start > 4 ? `…${name.slice(start - 3)}` : name));
}

function gridFor(cells, room) {
  const tiles = Math.max(1, Math.floor(room / TILE.width));
  if (Math.ceil(cells / tiles) * TILE.height <= HEIGHT) {
    return { columns: tiles, width: Math.floor(room / tiles), height: TILE.height, gap: 6, named: true };
  }
  let size = LARGEST;
  while (size > SMALLEST && Math.ceil(cells / Math.floor(room / size)) * size > HEIGHT) size--;
  return { columns: Math.floor(room / size), width: size, height: size, gap: size > 14 ? 2 : size > 4 ? 1 : 0, named: false };
}

const channels = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

function isDark(hex) {
  const [red, green, blue] = channels(hex);
  return 0.3 * red + 0.59 * green + 0.11 * blue < 135;
}

/** A colour for each percentage. */
function rampOf(stops) {
  const [low, middle, high] = stops.map(channels);
  return Array.from({ length: 101 }, (_, level) => {
    const [from, to, part] = level < 50 ? [low, middle, level / 50] : [middle, high, level / 50 - 1];
    return `rgb(${from.map((value, at) => Math.round(value + part * (to[at] - value)))})`;
  });
}
