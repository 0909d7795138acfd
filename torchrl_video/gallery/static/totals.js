// The totals of all episodes, filmed or not. Each run has a series of them for each tag.

import { view } from "#address.js";
import { library } from "#library.js";
import { parseNumber } from "#numbers.js";
import { isFilter } from "#query.js";

const FOLLOWED = ["run", "tag", "min-step", "max-step"];

/** The series that a run and a clip's tag belong to. A camera adds its name to the tag. */
export function seriesOf({ run, tag }) {
  const find = (name) => run.series?.find((series) => series.tag === name);
  return find(tag) ?? find(tag.slice(0, Math.max(0, tag.lastIndexOf("/"))));
}

/** Those that the view's run and tag let through. */
export const chosenSeries = () =>
  library.series.filter(
    (series) =>
      (view.get("run") ?? series.run.key) === series.run.key &&
      seriesOf({ run: series.run, tag: view.get("tag") ?? series.tag }) === series,
  );

/** Totals know nothing of single episodes, so most filters choose only among clips. */
export const hasOtherFilters = () =>
  [...view.keys()].some((name) => isFilter(name) && !FOLLOWED.includes(name));

/** As {first, last, count, sum}: the steps, and the episodes at them that have this field. */
export function pointsOf({ first, last, sums }, field) {
  const [counts, totals] = Object.hasOwn(sums, field) ? sums[field] : [[], []];
  return counts
    .map((count, n) => ({ first: first[n], last: last[n], count, sum: totals[n] ?? NaN }))
    .filter((point) => point.count > 0);
}

/** Those that lie wholly within the view's steps. */
export function withinSteps(points) {
  const [low, high] = ["min-step", "max-step"].map((name) => parseNumber(view.get(name) ?? "-"));
  return points.filter(({ first, last }) => !(first < low) && !(last > high));
}

export const joined = (points) => ({
  first: points[0].first,
  last: points.at(-1).last,
  count: points.reduce((count, point) => count + point.count, 0),
  sum: points.reduce((sum, point) => sum + point.sum, 0),
});
