// Offers the episodes that began with the same seed as the one in the player.

import { describe, isViewable, verdict } from "#clips.js";
import { byId, setOptions } from "#dom.js";
import { library } from "#library.js";
import { distinct, nearest } from "#numbers.js";

/** At each step of its own run, and at the nearest step of each other run. */
function withSeedOf(model) {
  const alike = library.clips.filter(
    (clip) =>
      clip.seed === model.seed &&
      clip.tag === model.tag &&
      isViewable(clip) &&
      !clip.isAside &&
      clip.step != null,
  );
  const byRun = [...Map.groupBy(alike, (clip) => clip.run)];
  return byRun
    .sort(([a], [b]) => (b === model.run) - (a === model.run) || a.number - b.number)
    .flatMap(([run, clips]) => {
      const byStep = Map.groupBy(clips, (clip) => clip.step);
      const steps = distinct(byStep.keys());
      const wanted = run === model.run ? steps : [nearest(steps, model.step ?? steps.at(-1))];
      return wanted.flatMap((step) => {
        const byDistance = Map.groupBy(byStep.get(step), (clip) => otherTexts(clip, model).length);
        return byDistance.get(Math.min(...byDistance.keys()));
      });
    })
    .filter((clip) => clip !== model);
}

/** Tasks may share their seeds. */
const otherTexts = (clip, model) =>
  [...library.texts.keys()].filter((field) => clip[field] !== model[field]);

/** `onChoice` gets the two clips, the earlier one first. */
export function showSameSeed(model, onChoice) {
  const select = byId("same-seed");
  const others = model?.seed == null ? [] : withSeedOf(model);
  select.hidden = !others.length;
  if (!others.length) return;
  const options = others.map((clip) => {
    const facts = describe(clip, ["step", "return", ...otherTexts(clip, model)]);
    const parts = [clip.run !== model.run && clip.run.name, facts, verdict(clip)];
    return [clip.address, parts.filter(Boolean).join(" · ")];
  });
  setOptions(select, [["", "Same seed"], ...options], "");
  select.oninput = () => {
    const other = library.find(select.value);
    if (other)
      onChoice(
        other.run === model.run && other.step < model.step ? [other, model] : [model, other],
      );
  };
}
