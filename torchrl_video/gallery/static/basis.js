// Says under the plot which episodes it is of, and which it leaves out.

import { titleOf } from "#clips.js";
import { byId, setText } from "#dom.js";
import { counted } from "#numbers.js";
import { followedText, hasOtherFilters, isScalar, pointsOf, withinSteps } from "#totals.js";

const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

export function showBasis(series, field, dots, hasIntervals) {
  const shown = series.map((own) => withinSteps(pointsOf(own, field)));
  const episodes = counted(total(shown.flat().map((point) => point.count)), "episode");
  const hasOnlyClips = series.some((own, n) => own.only_clips && shown[n].length);
  const text = followedText();
  const sentences = [
    hasOnlyClips
      ? `Means of ${episodes}. Where a run has no ledger, only its filmed episodes are known.`
      : `Means of all ${episodes}${field === "success" ? " with a verdict" : ""}, filmed or not.`,
    hasOtherFilters() &&
      `Only the run, tag${text ? `, ${titleOf(text)}` : ""} and step filters apply to them.`,
    hasIntervals && "Bars and brackets are 95% intervals.",
    dots > 0 && `Pale dots are ${counted(dots, "listed clip")}.`,
  ];
  const logged = `As logged in ${field}.csv. Only the run and step filters apply.`;
  setText(byId("basis"), isScalar(field) ? logged : sentences.filter(Boolean).join(" "));
  const pending = total(series.map((own) => own.pending));
  byId("pending").hidden = !pending;
  setText(
    byId("pending"),
    `Pending, and in no point until a dump gives their step: ${counted(pending, "episode")}.`,
  );
}
