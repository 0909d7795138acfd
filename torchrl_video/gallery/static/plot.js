import { navigate, view } from "#address.js";
import { showBasis } from "#basis.js";
import { circle, fillArea, freshPen, strokeLine, themed } from "#canvas.js";
import { describe, titleOf } from "#clips.js";
import { byId, make, setOptions } from "#dom.js";
import { library } from "#library.js";
import {
  clamp,
  counted,
  extent,
  formatCompact,
  formatNumber,
  formatShare,
  formatWhole,
  scale,
  ticks,
} from "#numbers.js";
import { linesOf } from "#series.js";
import { chosenSeries, seriesOf } from "#totals.js";

const REACH = 14; // How near to a point a click must be, in pixels.
const PIXELS_PER_MEAN = 12;
const CROWD = 400;
const DASHES = [[], [7, 6], [1, 5], [10, 5, 1, 5]]; // By tag, where the colour is the run's.

const valueOf = (clip, field) => (typeof clip[field] === "string" ? NaN : Number(clip[field]));

/** A measure against the training step: lines of the means of all episodes, and a dot for each clip. */
export class Plot {
  #canvas = byId("plot").querySelector("canvas");
  #tooltip = byId("tooltip");
  #clips = [];
  #chosen = [];
  #targets = []; // Of the pointer: {x, y}, with a clip or with the point of a line.

  constructor({ onPick, onEvaluation, onChange }) {
    new ResizeObserver(() => this.draw()).observe(this.#canvas);
    this.#canvas.onpointermove = (event) => this.#hover(this.#nearest(event));
    this.#canvas.onpointerleave = () => this.#hover(null);
    this.#canvas.onclick = (event) => {
      const { clip, point, series } = this.#nearest(event) ?? {};
      if (clip) onPick(clip, event.shiftKey);
      else if (point?.count) onEvaluation(this.#clipsAt(series, point), series, point);
    };
    const change = (values) => {
      navigate(values);
      onChange();
    };
    byId("measure").oninput = ({ target }) => change({ plot: target.value });
    byId("group").oninput = ({ target }) => change({ group: target.checked ? "seeds" : null });
  }

  show(clips, chosen) {
    [this.#clips, this.#chosen] = [clips, chosen];
    const titles = library.measures.map((field) => [
      field,
      field === "success" ? "success rate" : titleOf(field),
    ]);
    byId("plot").hidden = !titles.length && !library.series.some((series) => series.pending);
    setOptions(byId("measure"), titles, this.#field ?? "");
    byId("group").checked = library.isGrouped;
    byId("group").parentElement.hidden = !library.hasSeeds;
    this.draw();
  }

  draw() {
    const { pen, width, height } = freshPen(this.#canvas);
    if (!width) return;
    const [field, isRate] = [this.#field, this.#field === "success"];
    const all = chosenSeries();
    const lines = linesOf(all, field, Math.floor(width / PIXELS_PER_MEAN / (isRate ? 1.5 : 1)));
    const dots = (isRate || library.isGrouped ? [] : this.#clips).filter(
      (clip) =>
        clip.step != null && clip.standing !== "new" && Number.isFinite(valueOf(clip, field)),
    );
    const edges = lines.flatMap(({ points }) =>
      points.flatMap(({ value, spread = 0 }) => [value - spread, value + spread]),
    );
    const values = isRate ? [0, 1] : extent(edges.concat(dots.map((clip) => valueOf(clip, field))));
    const steps = extent(
      [...dots, ...lines.flatMap(({ points }) => points)].map(({ step }) => step),
    );
    const { x, y } = this.#drawAxes(
      { pen, width, height },
      steps,
      values,
      lines.length + dots.length > 0,
    );
    this.#targets = dots.map((clip) => ({ clip, x: x(clip.step), y: y(valueOf(clip, field)) }));
    this.#drawDots(pen);
    const tags = library.tags.filter((tag) => lines.some(({ series }) => series.tag === tag));
    for (const line of lines) {
      const dashes = library.hasRuns ? DASHES[tags.indexOf(line.series.tag) % DASHES.length] : [];
      this.#drawLine(pen, line, x, (value) => y(clamp(value, ...values)), dashes);
    }
    const entries = lines.map(({ series, name }) => {
      const swatch = make("i", { style: `--colour:${library.colourOf(series)}` });
      return make("span", { className: "run" }, swatch, make("bdi", {}, name));
    });
    byId("legend").replaceChildren(...entries);
    showBasis(all, field, dots.length);
  }

  /** The listed ones behind a point. */
  #clipsAt(series, { first, last }) {
    return this.#clips.filter(
      (clip) => clip.step >= first && clip.step <= last && seriesOf(clip) === series,
    );
  }

  get #field() {
    return view.get("plot") ?? library.measures[0];
  }

  #drawAxes({ pen, width, height }, steps, values, hasData) {
    const format = this.#field === "success" ? formatShare : formatCompact;
    const levels = hasData ? ticks(values, 4, 0) : [];
    const left = 4 + Math.max(20, ...levels.map((tick) => pen.measureText(format(tick)).width));
    const [x, y] = [scale(steps, left + 16, width - 20), scale(values, height - 28, 12)];
    Object.assign(pen, { fillStyle: themed("muted"), textAlign: "right", textBaseline: "middle" });
    for (const tick of levels) {
      strokeLine(
        pen,
        [left + 6, width].map((end) => [end, y(tick)]),
        themed("line"),
        1,
      );
      pen.fillText(format(tick), left, y(tick));
    }
    pen.textAlign = "center";
    for (const tick of hasData ? ticks(steps, width / 110, 1) : []) {
      const half = pen.measureText(formatCompact(tick)).width / 2;
      pen.fillText(formatCompact(tick), clamp(x(tick), half, width - half), height - 8);
    }
    return { x, y };
  }

  /** One that is in no mean is hollow. */
  #drawDots(pen) {
    const isCrowded = this.#targets.length > CROWD;
    Object.assign(pen, { globalAlpha: isCrowded ? 0.25 : 0.4, lineWidth: 1 });
    let colour;
    for (const { clip, x, y } of this.#targets) {
      if (colour !== library.colourOf(clip))
        pen.fillStyle = pen.strokeStyle = colour = library.colourOf(clip);
      if (clip.isAside) circle(pen, x, y, isCrowded ? 2 : 3).stroke();
      else if (isCrowded) pen.fillRect(x - 1.5, y - 1.5, 3, 3);
      else circle(pen, x, y, 3.5).fill();
    }
    Object.assign(pen, { globalAlpha: 1, strokeStyle: themed("text"), lineWidth: 2 });
    for (const { clip, x, y } of this.#targets)
      if (this.#chosen.includes(clip)) circle(pen, x, y, 7).stroke();
  }

  #drawLine(pen, { series, name, points }, x, y, dashes) {
    const colour = library.colourOf(series);
    const edge = (sign) =>
      points.map(({ step, value, spread = 0 }) => [x(step), y(value + sign * spread)]);
    fillArea(pen, [...edge(1), ...edge(-1).reverse()], colour);
    pen.setLineDash(dashes);
    strokeLine(pen, edge(0), colour, 2);
    pen.setLineDash([]);
    const isCrowded = points.length > this.#canvas.clientWidth / 8;
    for (const point of points.filter(({ value }) => Number.isFinite(value))) {
      const target = { point, series, name, x: x(point.step), y: y(point.value) };
      if (!isCrowded) circle(pen, target.x, target.y, 3).fill();
      this.#targets.push(target);
    }
  }

  #nearest({ offsetX, offsetY }) {
    let [best, least] = [null, REACH];
    for (const target of this.#targets) {
      const distance = Math.hypot(target.x - offsetX, target.y - offsetY);
      if (distance < least) [best, least] = [target, distance];
    }
    return best;
  }

  #hover(target) {
    this.#canvas.style.cursor = target?.clip || target?.point.count ? "pointer" : "";
    this.#tooltip.hidden = !target;
    if (!target) return;
    this.#tooltip.textContent = this.#describe(target);
    const room = this.#canvas.clientWidth - this.#tooltip.offsetWidth;
    this.#tooltip.style.left = `${clamp(target.x - this.#tooltip.offsetWidth / 2, 0, room)}px`;
    this.#tooltip.style.top = `${target.y - 34}px`;
  }

  #describe({ clip, point, name }) {
    if (clip) {
      const facts = describe(clip, [...new Set(["step", this.#field, "return", "length"])]);
      return library.hasRuns ? `${clip.run.name} · ${facts}` : facts;
    }
    const format = this.#field === "success" ? formatShare : formatNumber;
    const among = point.count
      ? `of ${counted(point.count, "episode")}`
      : `± ${format(point.spread)} over ${counted(point.seeds, "seed")}`;
    const steps =
      point.first < point.last
        ? `steps ${formatWhole(point.first)} to ${formatWhole(point.last)}`
        : `${point.isExact === false ? "near " : ""}step ${formatWhole(point.step)}`;
    return `${name} · ${steps} · ${format(point.value)} ${among}`;
  }
}
