// Which clips the view's filters let through, and in what order.

import { view } from "#address.js";
import { change, INFO, isKnown, verdict } from "#clips.js";
import { library } from "#library.js";
import { compareValues, parseNumber } from "#numbers.js";
import { parseSearch } from "#search.js";

const RANGE_END = /^(min|max)-(.+)$/s;

/** The fields that have a box to choose a value from. */
export const CHOICES = {
  run: (clip) => clip.run.key,
  tag: (clip) => clip.tag,
  env: (clip) => clip.env,
  outcome: (clip) => clip.outcome,
  success: verdict,
  change,
  standing: (clip) => clip.standing,
};

export const isFilter = (name) =>
  Object.hasOwn(CHOICES, name) ||
  name === "search" ||
  name.startsWith(INFO) ||
  RANGE_END.test(name);

let parsed = {}; // Each series of a large sweep asks for the terms.

export function searchTerms() {
  const [search, { clips }] = [view.get("search") ?? "", library];
  if (search !== parsed.search || clips !== parsed.clips)
    parsed = { search, clips, terms: parseSearch(search) };
  return parsed.terms;
}

/** The texts in info of which the view asks for one value, as {field, text}. */
export const chosenTexts = () => [
  ...[...view].filter(([name]) => name.startsWith(INFO)).map(([field, text]) => ({ field, text })),
  ...searchTerms().filter((term) => term.field),
];

/** The view's filters as `--where` takes them, as far as it can. */
export function conditions() {
  const boxes = [...view].map(([name, text]) => {
    const [, end, field] = RANGE_END.exec(name) ?? [];
    const bound = parseNumber(text);
    if (end) return !Number.isNaN(bound) && `${field}${end === "min" ? ">=" : "<="}${bound}`;
    if (name === "success") return `success=${text === "success" ? "yes" : "no"}`;
    return (
      (["env", "outcome", "standing"].includes(name) || name.startsWith(INFO)) && `${name}=${text}`
    );
  });
  return [...boxes, ...searchTerms().map((term) => term.where)].filter(Boolean);
}

export function filtered(clips, ignored = null) {
  const tests = [...view]
    .filter(([name]) => isFilter(name) && name !== ignored)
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
  if (name === "search") {
    const terms = searchTerms().filter((term) => term.test);
    return (clip) => terms.every((term) => term.test(clip));
  }
  if (name.startsWith(INFO)) return (clip) => clip[name] === text;
  if (Object.hasOwn(CHOICES, name)) return (clip) => String(CHOICES[name](clip)) === text;
  const [, end, field] = RANGE_END.exec(name);
  const bound = parseNumber(text);
  if (Number.isNaN(bound)) return () => true;
  return (clip) =>
    isKnown(clip[field]) && (end === "min" ? clip[field] >= bound : clip[field] <= bound);
}
