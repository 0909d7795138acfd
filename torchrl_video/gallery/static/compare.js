// Chooses clips to play side by side. Each choice has its clips, if any, and a note for the reader.

import { isKnown, isViewable, preferring, verdict } from "#clips.js";
import { library } from "#library.js";
import { counted, distinct, formatWhole, nearest } from "#numbers.js";
import { MAX_PANES } from "#player.js";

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
    alike.filter((clip) => !clip.isStub),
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
  const step = Math.min(model.step, reached);
  const clips = runs.map(([, own], place) => median(own, nearest(steps[place], step)));
  const why = step < model.step ? ", the last that all have reached" : "";
  return {
    clips,
    note: `The median clip of each run nearest step ${formatWhole(step)}${why}.${beyond(clips)}`,
  };
}

export function evaluationOf({ run, tag, step }) {
  return together(
    library.clips.filter((clip) => clip.run === run && clip.tag === tag && clip.step === step),
  );
}

/** Episodes of one run and tag, worst first, with filters that list them if not all can play. */
export function together(all) {
  const [{ run, tag }, steps] = [all[0], stepsOf(all)];
  const clips = preferring(all, (clip) => !clip.isStub).toSorted(worstFirst);
  if (all.length < 2) return { clips, note: "This run has no other clip with this tag and step." };
  const judged = clips.filter(verdict);
  const successes = judged.filter((clip) => clip.success).length;
  const result = judged.length
    ? `${successes} of ${counted(judged.length, "episode")} succeeded. Any failures come first.`
    : `${counted(clips.length, "clip")}, with the lowest return first.`;
  const stubs = all.length > clips.length ? " Unfinished ones are only in the list." : "";
  const filters = {
    run: library.hasRuns ? run.key : null,
    tag,
    "min-step": steps[0],
    "max-step": steps.at(-1),
  };
  return {
    clips,
    filters: clips.length > MAX_PANES ? filters : null,
    note: result + stubs + beyond(clips),
  };
}

const beyond = (clips) => (clips.length > MAX_PANES ? ` The first ${MAX_PANES} are playing.` : "");
