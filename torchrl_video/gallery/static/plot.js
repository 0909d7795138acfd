/** Return against training step: a point for each clip, and a line through each series' means. */
class Plot {
  static #REACH = 14; // How near to a point a click must be, in pixels.
  static #LEGEND = 8;
  #section = byId("plot");
  #canvas = this.#section.querySelector("canvas");
  #tooltip = byId("tooltip");
  #series = []; // In the order first seen, so that a filter changes no colour.
  #clips = [];
  #chosen = [];
  #points = [];

  constructor(onPick) {
    new ResizeObserver(() => this.draw()).observe(this.#canvas);
    this.#canvas.onpointermove = (event) => this.#hover(this.#nearest(event));
    this.#canvas.onpointerleave = () => this.#hover(null);
    this.#canvas.onclick = (event) => {
      const point = this.#nearest(event);
      if (point) onPick(point.clip, event.shiftKey);
    };
  }

  offer(clips) {
    this.#series = [...new Set(clips.filter(Plot.#hasPoint).map((clip) => clip.name))];
    this.#section.hidden = !this.#series.length;
  }

  show(clips, chosen) {
    [this.#clips, this.#chosen] = [clips.filter(Plot.#hasPoint), chosen];
    this.draw();
  }

  draw() {
    const { pen, width, height } = freshPen(this.#canvas);
    const [steps, returns] = ["step", "return"].map((field) => extent(this.#clips.map((clip) => clip[field])));
    const levels = this.#clips.length ? ticks(returns, 4, 0) : [];
    const left = 4 + Math.max(20, ...levels.map((tick) => pen.measureText(COMPACT.format(tick)).width));
    const x = scale(steps, left + 16, width - 20);
    const y = scale(returns, height - 28, 12);
    this.#points = this.#clips.map((clip) => ({ clip, x: x(clip.step), y: y(clip.return) }));
    Object.assign(pen, { fillStyle: themed("muted"), textAlign: "right", textBaseline: "middle" });
    for (const tick of levels) {
      strokeLine(pen, [[left + 6, y(tick)], [width, y(tick)]], themed("line"), 1);
      pen.fillText(COMPACT.format(tick), left, y(tick));
    }
    pen.textAlign = "center";
    for (const tick of this.#clips.length ? ticks(steps, width / 110, 1) : []) {
      const half = pen.measureText(COMPACT.format(tick)).width / 2;
      pen.fillText(COMPACT.format(tick), clamp(x(tick), half, width - half), height - 8);
    }
    this.#drawSeries(pen);
    for (const point of this.#points.filter(({ clip }) => this.#chosen.includes(clip))) {
      pen.beginPath();
      pen.arc(point.x, point.y, 7, 0, 2 * Math.PI);
      Object.assign(pen, { strokeStyle: themed("text"), lineWidth: 2 }).stroke();
    }
  }

  #drawSeries(pen) {
    const palette = themed("series").split(/\s+/);
    const isCrowded = this.#points.length > 400;
    const legend = [];
    for (const [name, points] of Map.groupBy(this.#points, ({ clip }) => clip.name)) {
      const colour = palette[this.#series.indexOf(name) % palette.length];
      Object.assign(pen, { fillStyle: colour, globalAlpha: isCrowded ? 0.3 : 0.6 });
      for (const { x, y } of points) {
        pen.beginPath();
        pen.arc(x, y, isCrowded ? 2 : 3.5, 0, 2 * Math.PI);
        pen.fill();
      }
      pen.globalAlpha = 1;
      strokeLine(pen, meanLine(points), colour, 2);
      legend.push(make("span", { className: "line" }, make("i", { style: `background:${colour}` }), name));
    }
    byId("legend").replaceChildren(...legend.slice(0, Plot.#LEGEND));
  }

  #nearest({ offsetX, offsetY }) {
    let [best, least] = [null, Plot.#REACH];
    for (const point of this.#points) {
      const distance = Math.hypot(point.x - offsetX, point.y - offsetY);
      if (distance < least) [best, least] = [point, distance];
    }
    return best;
  }

  #hover(point) {
    this.#canvas.style.cursor = point ? "pointer" : "";
    this.#tooltip.hidden = !point;
    if (!point) return;
    this.#tooltip.textContent = describe(point.clip, ["step", "return", "length"]);
    const room = this.#canvas.clientWidth - this.#tooltip.offsetWidth;
    this.#tooltip.style.left = `${clamp(point.x - this.#tooltip.offsetWidth / 2, 0, room)}px`;
    this.#tooltip.style.top = `${point.y - 34}px`;
  }

  static #hasPoint = (clip) => Number.isFinite(clip.return);
}

/** About `count` round numbers within a range, at least `finest` apart. */
function ticks([low, high], count, finest) {
  const rough = Math.max(finest, (high - low) / count);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= 0.8 * rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  return length > 0 && length < 99 ? Array.from({ length }, (_, i) => (first + i) * step + 0) : [low];
}

/** The mean of the points in each strip of a few pixels, from left to right. */
function meanLine(points) {
  const strips = [...Map.groupBy(points, ({ x }) => Math.round(x / 12)).values()].map((strip) => {
    const fair = new Set(fairSample(strip.map(({ clip }) => clip)));
    return strip.filter(({ clip }) => fair.has(clip));
  });
  const mean = (strip, axis) => strip.reduce((sum, point) => sum + point[axis], 0) / strip.length;
  return strips.map((strip) => [mean(strip, "x"), mean(strip, "y")]).sort((a, b) => a[0] - b[0]);
}
