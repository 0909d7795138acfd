import { colourAt, fillArea, freshPen, strokeLine, themed } from "#canvas.js";
import { make, setText } from "#dom.js";
import { library } from "#library.js";
import { fetchPatiently } from "#media.js";
import { clamp, extent, formatNumber, scale } from "#numbers.js";

const MARGIN = 4;
const TAP_PIXELS = 10;
const READOUTS = 8; // Of a vector's values.

/** The charts under a clip: its rewards with the return so far, and each of its curves. */
export class Curves {
  element = make("div", { className: "curves" });
  #charts = [];
  #frame = 0;
  #observer = new ResizeObserver(() => this.draw());

  constructor(clip, onSeek) {
    this.#charts = clip.curves.layout.map(([name]) => new Chart(name, onSeek));
    this.element.append(...this.#charts.map((chart) => chart.element));
    this.#load(clip).catch(() => this.element.replaceChildren("Its curves cannot be read."));
  }

  close() {
    this.#observer.disconnect();
  }

  draw() {
    for (const chart of this.#charts) chart.draw();
  }

  follow(frame) {
    if (frame === this.#frame) return;
    this.#frame = frame;
    for (const chart of this.#charts) chart.follow(frame);
  }

  /** All values are float32, deflated together. */
  async #load(clip) {
    const reply = await (library.server ? fetchPatiently : fetch)(clip.curves.url);
    const stream = reply.body.pipeThrough(new DecompressionStream("deflate"));
    const all = new Float32Array(await new Response(stream).arrayBuffer());
    let start = 0;
    clip.curves.layout.forEach(([name, width, length], place) => {
      const values = all.subarray(start, (start += length));
      this.#charts[place].lines =
        name === null ? rewardLines(clip, values) : columns(values, width);
      this.#charts[place].follow(this.#frame);
    });
    if (this.element.isConnected) this.#observer.observe(this.element);
  }
}

function rewardLines(clip, rewards) {
  // The later part of an episode goes on from what was earned before it.
  const before = clip.complete ? 0 : clip.return - rewards.reduce((sum, reward) => sum + reward, 0);
  let sum = Math.abs(before) > 1e-5 * Math.max(1, Math.abs(clip.return)) ? before : 0;
  const returns = Float64Array.from(rewards, (reward) => (sum += reward));
  const [low, high] = extent(rewards);
  const range = [Math.min(low, 0), Math.max(high, 0) || Number(!low)];
  return [
    { label: "reward ", values: rewards, range, colour: () => themed("accent"), isFilled: true },
    {
      label: "return so far ",
      values: returns,
      range: extent(returns),
      colour: () => themed("good"),
    },
  ];
}

function columns(values, width) {
  const range = extent(values);
  return Array.from({ length: width }, (_, column) => ({
    label: "",
    values: values.filter((value, place) => place % width === column),
    range,
    colour: () => colourAt(column),
  }));
}

/** A finger may be about to scroll, so it points only by a tap, or once it has moved sideways. */
function onPointing(box, point) {
  let start = null;
  box.onpointerdown = box.onpointermove = (event) => {
    if (event.type === "pointerdown") start = event.pointerType === "mouse" ? null : event;
    if (start) {
      const [across, down] = [event.screenX - start.screenX, event.screenY - start.screenY];
      if (Math.abs(across) > Math.max(TAP_PIXELS, 2 * Math.abs(down))) start = null;
    }
    if (!start && event.buttons === 1) point(event.offsetX);
  };
  box.onclick = (event) => start && point(event.offsetX);
}

class Chart {
  lines = [];
  #canvas = make("canvas");
  #playhead = make("div", { className: "playhead" });
  #readouts = [];
  #output = make("output");
  #frame = 0;

  constructor(name, onSeek) {
    const box = make("div", { className: "canvas-box" }, this.#canvas, this.#playhead);
    if (name !== null) this.#output.append(make("bdi", {}, name));
    this.element = make(
      "div",
      { className: name === null ? "curve rewards" : "curve" },
      box,
      this.#output,
    );
    onPointing(box, (x) => {
      const share = clamp((x - MARGIN) / (box.clientWidth - 2 * MARGIN), 0, 1);
      onSeek(Math.round(share * this.#last));
    });
  }

  get #last() {
    return (this.lines[0]?.values.length ?? 1) - 1;
  }

  draw() {
    const { pen, width, height } = freshPen(this.#canvas);
    const x = scale([0, this.#last], MARGIN, width - MARGIN);
    this.lines.forEach(({ values, range, colour, isFilled }, place) => {
      const y = scale(range, height - MARGIN, isFilled ? height / 3 : MARGIN);
      const points = Array.from(values, (value, frame) => [
        x(frame),
        Number.isFinite(value) ? y(value) : NaN,
      ]);
      if (isFilled) fillArea(pen, [[x(0), y(0)], ...points, [x(this.#last), y(0)]], colour());
      strokeLine(pen, points, colour(), isFilled || this.lines.length > 4 ? 1 : 2);
      if (place >= READOUTS) return;
      this.#readouts[place] ??= this.#output.appendChild(make("span"));
      this.#readouts[place].style.color = colour();
    });
    this.follow(this.#frame);
  }

  follow(frame) {
    this.#frame = frame;
    const shown = Math.min(frame, this.#last);
    this.#playhead.style.left = `calc(${MARGIN}px + (100% - ${2 * MARGIN}px) * ${shown / this.#last || 0})`;
    this.#readouts.forEach((readout, place) => {
      const { label, values } = this.lines[place];
      setText(
        readout,
        label + (Number.isNaN(values[shown]) && !label ? "-" : formatNumber(values[shown])),
      );
    });
  }
}
