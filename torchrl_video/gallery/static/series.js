// The lines of the plot: a mean by step for each run and tag, or over the seeds of each setting.

import { titleOf } from "#clips.js";
import { library } from "#library.js";
import { bisect, distinct, extent, mean } from "#numbers.js";
import { joined, pointsOf, withinSteps } from "#totals.js";

/**
 * Each line has a name, a series to take its colour from, and points of {step, value}. The point
 * of one run has its totals, and that of several has their standard deviation as its spread.
 * With more than `most` steps that are no evaluations, neighbouring ones are taken together.
 */
export function linesOf(all, field, most) {
  const found = all
    .map((series) => ({ series, points: withinSteps(pointsOf(series, field)) }))
    .filter(({ points }) => points.length);
  const [low, high] = extent(found.flatMap(({ points }) => [points[0].first, points.at(-1).last]));
  const hasTags =
    found.some(({ series }) => series.tag !== found[0].series.tag) || !library.hasRuns;
  const name = (run, { tag, field: by, text }) =>
    [library.hasRuns && run, hasTags && (tag ?? field), by && (text ?? `no ${titleOf(by)}`)]
      .filter(Boolean)
      .join(": ");
  const lines = found.map(({ series, points }) => {
    const isDense = !series.evaluations && points.length > most;
    const binOf = ({ first }, place) =>
      isDense ? Math.round(((first - low) * most) / (high - low)) : place;
    const bins = [...Map.groupBy(points, binOf).values()].map(joined);
    return {
      series,
      name: name(series.run.name, series),
      points: bins.map((bin) => ({
        ...bin,
        step: (bin.first + bin.last) / 2,
        value: bin.sum / bin.count,
      })),
    };
  });
  if (!library.isGrouped) return lines;
  const groups = Map.groupBy(lines, ({ series }) => name(series.run.setting, series));
  return [...groups].map(([setting, seeds]) => ({
    series: seeds[0].series,
    name: `${setting} (${seeds.length})`,
    points: overSeeds(seeds, most),
  }));
}

/**
 * Each seed counts once: at an evaluation if it has that very step, as in `summary`, and else
 * between its own first and last step.
 */
function overSeeds(seeds, most) {
  const own = seeds.map(({ points }) => points.map((point) => point.step));
  const all = distinct(own.flat());
  const isExact = seeds.every(({ series }) => series.evaluations);
  const stride = isExact ? 1 : Math.ceil(all.length / most);
  const steps = all.filter((_, place) => place % stride === 0 || place === all.length - 1);
  return steps.map((step) => {
    const values = seeds
      .map(({ points }, n) => [points, bisect(own[n], step)])
      .filter(([points, place]) => !isExact || points[place]?.step === step)
      .map(([points, place]) => interpolate(points, place, step))
      .filter((value) => value !== null);
    const value = mean(values);
    const squares = values.reduce((sum, other) => sum + (other - value) ** 2, 0);
    return {
      step,
      value,
      spread: Math.sqrt(squares / (values.length - 1 || 1)),
      seeds: values.length,
      isExact,
    };
  });
}

function interpolate(points, place, step) {
  const [before, after] = [points[place - 1], points[place]];
  if (after?.step === step) return after.value;
  if (!before || !after) return null;
  return (
    before.value +
    ((after.value - before.value) * (step - before.step)) / (after.step - before.step)
  );
}
