// Chooses clips to play side by side. Each choice has its clips, if any, and a note for the reader.

import { fileName, isKnown, isViewable, preferring } from "#clips.js";
import { library } from "#library.js";
import { counted, distinct, formatWhole, nearest } from "#numbers.js";
import { MAX_PANES } from "#player.js";
import { filtered } from "#query.js";
import { belongsTo, joined, partsOf, pointsOf, seriesOf } from "#totals.js";

const STEPS_COMPARED = 4;

const earned = (clip) => (isKnown(clip.return) ? clip.return : -Infinity);
const byName = (a, b) => (a < b ? -1 : Number(a > b));
/** The commands break ties in the same way, and so choose the same episodes. */
const worstFirst = (a, b) =>
  Number(a.success === true) - Number(b.success === true) ||
  earned(a) - earned(b) ||
  (a.env ?? 0) - (b.env ?? 0) ||
  (a.episode ?? 0) - (b.episode ?? 0) ||
  byName(fileName(a), fileName(b));
const placeOf = (clip) => clip.step ?? clip.episode ?? 0; // Another tool may name only the episode.
const stepsOf = (clips) => distinct(clips.map(placeOf));

/** The one in the middle at some steps, so that a comparison flatters nobody. */
function median(clips, first, last = first) {
  const ranked = clips
    .filter((clip) => placeOf(clip) >= first && placeOf(clip) <= last)
    .sort(worstFirst);
  return ranked[Math.floor(ranked.length / 2)];
}

/** By run, the clips that can stand beside this one. */
function peers(clips, model) {
  const alike = clips.filter((clip) => clip.tag === model.tag && isViewable(clip));
  return Map.groupBy(
    alike.filter((clip) => !clip.isAside),
    (clip) => clip.run,
  );
}

export function acrossSteps(model, listed) {
  const clips = peers(listed, model).get(model.run) ?? [];
  const steps = stepsOf(clips);
  if (steps.length < 2) {
    return {
      note: `The list has ${model.tag} clips of this run at ${counted(steps.length, "step")}. A comparison needs two.`,
    };
  }
  const count = Math.min(STEPS_COMPARED, steps.length);
  const isTraining = clips[0].standing && seriesOf(model)?.evaluations === false;
  const end = (n) => Math.ceil((steps.length * n) / count);
  return {
    clips: Array.from({ length: count }, (_, n) =>
      isTraining
        ? median(clips, steps[end(n)], steps[end(n + 1) - 1])
        : median(clips, steps[Math.round((n * (steps.length - 1)) / (count - 1))]),
    ),
    note: `The median of the listed clips ${isTraining ? "in each range of steps" : "at each step"}.`,
  };
}

/** A run that did not get half as far as two others holds nobody back. */
export function acrossRuns(model) {
  const all = [...peers(filtered(library.clips, "run"), model)]
    .sort(([a], [b]) => a.number - b.number)
    .map(([run, clips]) => ({ run, clips, steps: stepsOf(clips) }));
  if (all.length < 2)
    return { note: `Fewer than two runs have a ${model.tag} clip that passes the filters.` };
  const endOf = ({ steps }) =>
    Math.min(steps.at(-1), model.standing === "pending" ? Infinity : placeOf(model));
  const shared = all.map(endOf).sort((a, b) => b - a)[1];
  const { runs, stopped = [] } = Object.groupBy(all, (own) =>
    endOf(own) < Math.min(shared, shared / 2) ? "stopped" : "runs",
  );
  const step = Math.min(...runs.map(endOf));
  const clips = runs.map((own) => median(own.clips, nearest(own.steps, step)));
  const why = step !== placeOf(model) ? ", the last that all have reached" : "";
  const names = stopped.map((own) => `${own.run.name} (step ${formatWhole(endOf(own))})`);
  const without = names.length ? ` Left out, as their clips end early: ${names.join(", ")}.` : "";
  return {
    clips,
    note: `The median clip of each run nearest ${clips[0].step == null ? "episode" : "step"} ${formatWhole(step)}${why}.${without}${beyond(clips)}`,
  };
}

/** Where the plot is of one task, or is split, it is of the model's task. */
export function evaluationOf(model) {
  const { run, tag, step } = model;
  const all = library.clips.filter(
    (clip) => clip.run === run && clip.tag === tag && clip.step === step,
  );
  if (step == null) return together(all, model.standing === "pending" ? "These are pending." : "");
  const series = seriesOf(model);
  if (!series) return together(all, "");
  const part = partsOf(series).find((own) => belongsTo(model, own)) ?? series;
  const result = resultOf(part, { first: step, last: step });
  return together(
    all.filter((clip) => belongsTo(clip, part)),
    part.text ? `${part.text}: ${result}` : result,
    part,
  );
}

/** The listed clips behind a point of the plot. For a logged scalar, they are the nearest. */
export function behind(listed, series, point, name) {
  const own = listed.filter((clip) => clip.step != null && belongsTo(clip, series));
  const near = series.isScalar && nearest(stepsOf(own), point.step);
  const [first, last] = series.isScalar ? [near, near] : [point.first, point.last];
  const clips = own.filter(({ step }) => step >= first && step <= last);
  const result = series.isScalar
    ? `The nearest to step ${formatWhole(point.step)}.`
    : resultOf(series, point);
  const named = library.hasRuns || series.field ? `${name}: ${result}` : result;
  if (!clips.length) return { note: `${named} The list has no clip of them.` };
  return together(
    clips.filter((clip) => clip.tag === clips[0].tag),
    named,
    series,
  );
}

/** Of all episodes at these steps, if the totals tell those apart from others. */
function resultOf(series, { first, last }) {
  const within = (field) =>
    pointsOf(series, field).filter((point) => point.first >= first && point.last <= last);
  const [judged, all] = [within("success"), within("length")];
  if (!all.length) return "";
  const { count, sum } = joined(judged.length ? judged : all);
  const episodes = counted(count, series.only_clips ? "known episode" : "episode");
  return judged.length
    ? `${formatWhole(sum)} of ${episodes} succeeded.`
    : `${episodes} ended here.`;
}

/** Clips of one run and tag, worst first, with filters that list them if not all can play. */
function together(all, result, { field, text } = {}) {
  const [{ run, tag }, steps] = [all[0], distinct(all.map((clip) => clip.step))];
  const clips = preferring(all, (clip) => !clip.isAside).toSorted(worstFirst);
  const sentences = [
    result,
    all.length > 1
      ? `${counted(clips.length, "clip")}, the worst first.`
      : "There is no other clip of this run, tag and step.",
    all.length > clips.length && "Those that do not count, and early parts, are only in the list.",
  ];
  const filters = {
    run: library.hasRuns ? run.key : null,
    tag,
    ...(all[0].standing === "pending" && { standing: "pending" }),
    ...(text && { [field]: text }),
    "min-step": steps[0],
    "max-step": steps.at(-1),
  };
  return {
    clips,
    filters: clips.length > MAX_PANES ? filters : null,
    note: sentences.filter(Boolean).join(" ") + beyond(clips),
  };
}

const beyond = (clips) => (clips.length > MAX_PANES ? ` The first ${MAX_PANES} are playing.` : "");
