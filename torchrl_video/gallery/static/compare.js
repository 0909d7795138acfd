// Chooses clips to play side by side. Each choice has its clips, if any, and a note for the reader.

import { isKnown, isViewable, preferring } from "#clips.js";
import { library } from "#library.js";
import { counted, distinct, formatWhole, nearest } from "#numbers.js";
import { MAX_PANES } from "#player.js";
import { joined, pointsOf, seriesOf } from "#totals.js";

const STEPS_COMPARED = 4;

const earned = (clip) => (isKnown(clip.return) ? clip.return : -Infinity);
const worstFirst = (a, b) =>
  Number(a.success === true) - Number(b.success === true) || earned(a) - earned(b) || 0;
const stepsOf = (clips) => distinct(clips.map((clip) => clip.step));

/** The one in the middle at a step, so that a comparison flatters nobody. */
function median(clips, step) {
  const ranked = clips.filter((clip) => clip.step === step).sort(worstFirst);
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
  const spread = Array.from(
    { length: STEPS_COMPARED },
    (_, n) => steps[Math.round((n * (steps.length - 1)) / (STEPS_COMPARED - 1))],
  );
  return {
    clips: distinct(spread).map((step) => median(clips, step)),
    note: "The median of the listed clips at each step.",
  };
}

export function acrossRuns(model) {
  const runs = [...peers(library.clips, model)].sort(([a], [b]) => a.number - b.number);
  if (runs.length < 2) return { note: `Fewer than two runs have a ${model.tag} clip to compare.` };
  const steps = runs.map(([, clips]) => stepsOf(clips));
  const reached = Math.min(...steps.map((own) => own.at(-1)));
  const step = Math.min(model.step ?? Infinity, reached);
  const clips = runs.map(([, own], place) => median(own, nearest(steps[place], step)));
  const why = step !== model.step ? ", the last that all have reached" : "";
  return {
    clips,
    note: `The median clip of each run nearest step ${formatWhole(step)}${why}.${beyond(clips)}`,
  };
}

export function evaluationOf(model) {
  const { run, tag, step } = model;
  const all = library.clips.filter(
    (clip) => clip.run === run && clip.tag === tag && clip.step === step,
  );
  if (step == null) return together(all, "These are pending.");
  const series = seriesOf(model);
  return together(all, series ? resultOf(series, { first: step, last: step }) : "");
}

/** The listed clips behind a point of the plot. */
export function behind(clips, series, point) {
  const result = resultOf(series, point);
  if (!clips.length) return { note: `${result} The list has no clip of them.` };
  return together(
    clips.filter((clip) => clip.tag === clips[0].tag),
    result,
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
function together(all, result) {
  const [{ run, tag }, steps] = [all[0], stepsOf(all)];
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
    standing: steps[0] == null ? "pending" : null,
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
