// The totals of all episodes, filmed or not. Each run has a series of them for each tag.

import { view } from "#address.js";
import { library } from "#library.js";
import { compareValues, parseNumber } from "#numbers.js";
import { chosenTexts, isFilter, searchTerms } from "#query.js";

const FOLLOWED = ["run", "tag", "min-step", "max-step"];

/** The series that a run and a clip's tag belong to. A camera adds its name to the tag. */
export function seriesOf({ run, tag }) {
  const find = (name) => run.series?.find((series) => series.tag === name);
  return find(tag) ?? find(tag.slice(0, Math.max(0, tag.lastIndexOf("/"))));
}

/** The totals are known by one text at a time: that which splits the plot, or the first filter. */
export const followedText = () =>
  library.split ?? chosenTexts().find(({ field }) => library.splits.includes(field))?.field;

/** A series for each value of the followed text that the view lets through. */
export function partsOf(series) {
  const field = followedText();
  if (!field) return [series];
  const wanted = chosenTexts().filter((own) => own.field === field);
  return (series.parts[field] ?? [{ ...series, text: null }])
    .filter(({ text }) => wanted.every((own) => own.text === text))
    .sort((a, b) => (a.text === null) - (b.text === null) || compareValues(a.text, b.text))
    .map((part) => ({ ...part, run: series.run, tag: series.tag, field, [field]: part.text }));
}

/** Whether a clip's episode is among those of a series, or of a part of one. */
export function belongsTo(clip, { run, tag, field, text, isScalar }) {
  const own = typeof clip[field] === "string" ? clip[field] : null;
  return (
    clip.run === run && (isScalar || (seriesOf(clip)?.tag === tag && (!field || own === text)))
  );
}

export const isScalar = (field) => field?.startsWith("scalars/");

/** Those that the view's run, tag and text let through. */
export function chosenSeries(field) {
  const isOfRun = ({ run }) => (view.get("run") ?? run.key) === run.key;
  if (isScalar(field)) return library.scalars.filter(isOfRun);
  return library.series
    .filter(isOfRun)
    .filter((own) => seriesOf({ run: own.run, tag: view.get("tag") ?? own.tag }) === own)
    .flatMap(partsOf);
}

/** Totals know nothing of single episodes, so most filters choose only among clips. */
export function hasOtherFilters() {
  const followed = followedText();
  const known = [...FOLLOWED, followed, "search"];
  return (
    [...view.keys()].some((name) => isFilter(name) && !known.includes(name)) ||
    searchTerms().some(({ field }) => !followed || field !== followed)
  );
}

/**
 * As {first, last, count, sum}: the steps, and the episodes at them that have this field.
 * The success rate of an evaluation has its `interval`.
 */
export function pointsOf({ first, last, sums, intervals }, field) {
  const [counts, totals] = Object.hasOwn(sums, field) ? sums[field] : [[], []];
  return counts
    .map((count, n) => ({
      first: first[n],
      last: last[n],
      count,
      sum: totals[n] ?? NaN,
      interval: field === "success" ? intervals?.[n] : null,
    }))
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
  interval: points.length === 1 ? points[0].interval : null,
  count: points.reduce((count, point) => count + point.count, 0),
  sum: points.reduce((sum, point) => sum + point.sum, 0),
});
