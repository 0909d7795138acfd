// Which clips the view's filters let through, and in what order.

import { view } from "#address.js";
import { INFO, infoFields, isKnown, verdict } from "#clips.js";
import { parseNumber } from "#numbers.js";

const COLLATOR = new Intl.Collator(undefined, { numeric: true });
const RANGE_END = /^(min|max)-(.+)$/s;
const EPISODE = /(?:^|\s)ep(?:isode)?[\s:=]*(\d+)(?=\s|$)/;

/** The fields that have a box to choose a value from. */
export const CHOICES = {
  run: (clip) => clip.run.key,
  tag: (clip) => clip.tag,
  env: (clip) => clip.env,
  outcome: (clip) => clip.outcome,
  success: verdict,
  standing: (clip) => clip.standing,
};

export const isFilter = (name) =>
  Object.hasOwn(CHOICES, name) || name === "search" || RANGE_END.test(name);

export function compareValues(a, b) {
  if (typeof a === "string" || typeof b === "string") return COLLATOR.compare(a, b);
  return a < b ? -1 : Number(a > b);
}

export function filtered(clips) {
  const tests = [...view]
    .filter(([name]) => isFilter(name))
    .map(([name, text]) => testFor(name, text));
  return clips.filter((clip) => tests.every((test) => test(clip)));
}

/** Equals stay in the order of time. Those set aside come after the rest, and clips without the field last. */
export function sorted(clips) {
  const field = view.get("sort") ?? "time";
  const direction = view.get("order") === "ascending" ? 1 : -1;
  const get = field === "run" ? (clip) => clip.run.name : (clip) => clip[field];
  const isResult = ["return", "length", "success"].includes(field) || field.startsWith(INFO);
  const rank = (clip) => (isKnown(get(clip)) ? Number(isResult && clip.isAside) : 2);
  const compare = (a, b) =>
    rank(a) - rank(b) || (rank(a) < 2 ? direction * compareValues(get(a), get(b)) : 0);
  const byTime = direction < 0 ? clips.toReversed() : [...clips];
  return field === "time" ? byTime : byTime.sort(compare);
}

function testFor(name, text) {
  if (name === "search") return searchFor(text.toLowerCase());
  if (Object.hasOwn(CHOICES, name)) return (clip) => String(CHOICES[name](clip)) === text;
  const [, end, field] = RANGE_END.exec(name);
  const bound = parseNumber(text);
  if (Number.isNaN(bound)) return () => true;
  return (clip) =>
    isKnown(clip[field]) && (end === "min" ? clip[field] >= bound : clip[field] <= bound);
}

function searchFor(text) {
  const episode = EPISODE.exec(text)?.[1];
  const words = text.replace(EPISODE, " ").split(/\s+/).filter(Boolean);
  return (clip) => {
    const texts = infoFields(clip)
      .map((field) => clip[field])
      .filter((value) => typeof value === "string");
    const own = [clip.key, clip.run.name, clip.tag, clip.caption, ...texts]
      .join("\n")
      .toLowerCase();
    if (episode === undefined) {
      return words.every((word) => own.includes(word) || word === String(clip.episode));
    }
    const isIt =
      clip.episode == null ? own.includes(text.trim()) : clip.episode === Number(episode);
    return isIt && words.every((word) => own.includes(word));
  };
}
