import { navigate, view } from "#address.js";
import { showBasis } from "#basis.js";
import { circle, fillArea, freshPen, strokeLine, themed } from "#canvas.js";
import { preferring, titleOf } from "#clips.js";
import { byId, setOptions } from "#dom.js";
import { library } from "#library.js";
import { clamp, extent, formatCompact, formatShare, scale, ticks } from "#numbers.js";
import { linesOf } from "#series.js";
import { showLegend, showTooltip } from "#tooltip.js";
import { chosenSeries, isScalar } from "#totals.js";

const REACH = 14; // How near to a point a click must be, in pixels.
const SAME_PLACE = 2;
const PIXELS_PER_MEAN = 12;
const CROWD = 400;

/** They tell apart the lines of one colour: whole, dashed, dotted, and dashes with more and more dots. */
const dashesAt = (n) =>
  [[], [7, 6], [1, 5]][n] ?? [8, 5, ...Array.from({ length: n - 2 }, () => [1, 5]).flat()];

const valueOf = (clip, field) => (typeof clip[field] === "string" ? NaN : Number(clip[field]));

/** A measure against the training step: lines of the means of all episodes, and a dot for each clip. */
export class Plot {
  #canvas = byId("plot").querySelector("canvas");
  #clips = [];
  #chosen = [];
  #targets = []; // Of the pointer: {x, y}, with a clip or with the point of a line.
  #clicked = { times: 0 };

  constructor({ onPick, onEvaluation, onChange }) {
    new ResizeObserver(() => this.draw()).observe(this.#canvas);
    this.#canvas.onpointermove = (event) => this.#hover(this.#under(event));
    // A finger leaves as soon as it has tapped, and what it asked for has yet to be read.
    this.#canvas.onpointerleave = ({ pointerType }) => pointerType === "touch" || this.#hover([]);
    addEventListener("pointerdown", ({ target }) => target === this.#canvas || this.#hover([]));
    this.#canvas.onclick = (event) => {
      const [{ clip, point, series, name, x, y } = {}] = this.#under(event);
      if (clip) onPick(clip, event.shiftKey);
      else if (point?.count) onEvaluation(series, point, name);
      const isAgain = this.#isAtLastClick({ x, y });
      this.#clicked = isAgain
        ? { ...this.#clicked, times: this.#clicked.times + 1 }
        : { x, y, times: 1 };
      this.#hover(this.#under(event));
    };
    const change = (values) => {
      navigate(values);
      onChange();
    };
    byId("measure").oninput = ({ target }) => change({ plot: target.value });
    byId("split").oninput = ({ target }) => change({ split: target.value });
    byId("group").oninput = ({ target }) => change({ group: target.checked ? "seeds" : null });
  }

  show(clips, chosen) {
    [this.#clips, this.#chosen] = [clips, chosen];
    const titles = this.#measures.map((field) => [
      field,
      field === "success" ? "success rate" : titleOf(field),
    ]);
    byId("plot").hidden = !titles.length && !library.series.some((series) => series.pending);
    setOptions(byId("measure"), titles, this.#field ?? "");
    const splits = library.splits.map((field) => [field, `by ${titleOf(field)}`]);
    setOptions(byId("split"), [["", "all together"], ...splits], library.split ?? "");
    byId("split").hidden = !splits.length || isScalar(this.#field);
    byId("group").checked = library.isGrouped;
    byId("group").parentElement.hidden = !library.hasSeeds;
    this.draw();
  }

  draw() {
    const { pen, width, height } = freshPen(this.#canvas);
    if (!width) return;
    const [field, isRate] = [this.#field, this.#field === "success"];
    const all = chosenSeries(field);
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
    const byColour = Map.groupBy(lines, ({ series }) => library.colourOf(series));
    const kindOf = ({ series: { run, tag } }) =>
      JSON.stringify([tag, library.split && (library.isGrouped ? run.setting : run.key)]);
    const kinds = [...new Set(lines.map(kindOf))];
    for (const line of lines) {
      const needsDashes = library.hasRuns || byColour.size < lines.length;
      line.dashes = dashesAt(needsDashes ? kinds.indexOf(kindOf(line)) : 0);
      this.#drawLine(pen, line, x, (value) => y(clamp(value, ...values)));
    }
    showLegend(lines, field);
    showBasis(
      all,
      field,
      dots.length,
      lines.some(({ points }) => points[0].interval),
    );
  }

  get #measures() {
    const logged = library.scalars.flatMap(({ sums }) => Object.keys(sums));
    return [...library.measures, ...new Set(logged)];
  }

  get #field() {
    return view.get("plot") ?? this.#measures[0];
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

  #drawLine(pen, { series, name, points, dashes }, x, y) {
    const colour = library.colourOf(series);
    const edge = (sign) =>
      points.map(({ step, value, spread = 0 }) => [x(step), y(value + sign * spread)]);
    fillArea(pen, [...edge(1), ...edge(-1).reverse()], colour);
    pen.globalAlpha = 0.3;
    for (const { step, interval } of points.filter((point) => point.interval))
      strokeLine(
        pen,
        interval.map((end) => [x(step), y(end)]),
        colour,
        2,
      );
    pen.globalAlpha = 1;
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

  #isAtLastClick({ x, y }) {
    return Math.hypot(x - this.#clicked.x, y - this.#clicked.y) <= 2 * SAME_PLACE;
  }

  /** All that lies in the nearest place, from the one that a click is to play. */
  #under({ offsetX, offsetY, shiftKey }) {
    let [best, least] = [null, REACH];
    for (const target of this.#targets) {
      const distance = Math.hypot(target.x - offsetX, target.y - offsetY);
      if (distance < least) [best, least] = [target, distance];
    }
    if (!best) return [];
    const near = this.#targets.filter(
      ({ x, y }) => Math.hypot(x - best.x, y - best.y) <= SAME_PLACE,
    );
    // A mean stands for its clips, but only a clip can be added to those that play.
    const kind = preferring(near, (target) => (shiftKey ? target.clip : target.point));
    const all = kind.reverse(); // The last to be drawn is the one that shows.
    const turn = this.#isAtLastClick(best) ? this.#clicked.times % all.length : 0;
    return [...all.slice(turn), ...all.slice(0, turn)];
  }

  #hover(targets) {
    this.#canvas.style.cursor = targets[0]?.clip || targets[0]?.point.count ? "pointer" : "";
    showTooltip(targets, this.#field);
  }
}
