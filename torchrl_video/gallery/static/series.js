// The lines of the plot: a mean by step for each run and tag, or over the seeds of each setting.

import { bySeries, verdict } from "#clips.js";
import { library } from "#library.js";
import { bisect, distinct, extent, mean } from "#numbers.js";

export const valueOf = (clip, field) =>
  (field === "success" && !verdict(clip)) || typeof clip[field] === "string"
    ? NaN
    : Number(clip[field]);

/**
 * Each line has a name, a clip to take its colour from, and points of {step, value}. The point of
 * one run has its clips, and that of several has their standard deviation as its spread.
 * With more than `most` steps, neighbouring ones are taken together.
 */
export function linesOf(clips, field, most) {
  const series = [...bySeries(clips.filter((clip) => !clip.isStub)).values()];
  const [first, last] = extent(clips.map((clip) => clip.step));
  const hasTags = series.some(([clip]) => clip.tag !== series[0][0].tag) || !library.hasRuns;
  const name = (run, tag) => [library.hasRuns && run, hasTags && tag].filter(Boolean).join(": ");
  const lines = series.map((own) => {
    const isDense = new Set(own.map((clip) => clip.step)).size > most;
    const binOf = ({ step }) =>
      isDense ? Math.round(((step - first) * most) / (last - first)) : step;
    const points = [...Map.groupBy(own, binOf).values()].map((bin) => ({
      step: mean(bin.map((clip) => clip.step)),
      value: mean(bin.map((clip) => valueOf(clip, field))),
      clips: bin,
    }));
    const [clip] = own;
    return {
      clip,
      name: name(clip.run.name, clip.tag),
      points: points.sort((a, b) => a.step - b.step),
    };
  });
  lines.sort((a, b) => a.clip.run.number - b.clip.run.number);
  if (!library.isGrouped) return lines;
  const groups = Map.groupBy(lines, ({ clip }) => name(clip.run.setting, clip.tag));
  return [...groups].map(([setting, seeds]) => ({
    clip: seeds[0].clip,
    name: `${setting} (${seeds.length})`,
    points: overSeeds(seeds, most),
  }));
}

/** Each seed counts once, and only between its own first and last step. */
function overSeeds(seeds, most) {
  const own = seeds.map(({ points }) => points.map((point) => point.step));
  const all = distinct(own.flat());
  const stride = Math.ceil(all.length / most);
  const steps = all.filter((_, place) => place % stride === 0 || place === all.length - 1);
  return steps.map((step) => {
    const values = seeds
      .map(({ points }, n) => interpolate(points, bisect(own[n], step), step))
      .filter(Number.isFinite);
    const value = mean(values);
    const squares = values.reduce((sum, other) => sum + (other - value) ** 2, 0);
    return {
      step,
      value,
      spread: Math.sqrt(squares / (values.length - 1 || 1)),
      seeds: values.length,
    };
  });
}

function interpolate(points, place, step) {
  const [before, after] = [points[place - 1], points[place]];
  if (after?.step === step) return after.value;
  if (!before || !after) return NaN;
  return (
    before.value +
    ((after.value - before.value) * (step - before.step)) / (after.step - before.step)
  );
}
