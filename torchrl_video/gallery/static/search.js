// Reads the search box: conditions as `ls --where` takes them, and words.

import { fileName, INFO, infoFields } from "#clips.js";
import { library } from "#library.js";
import { parseNumber } from "#numbers.js";

const SIGNS = {
  "==": (a, b) => a === b,
  "!=": (a, b) => a !== b,
  "<=": (a, b) => a <= b,
  ">=": (a, b) => a >= b,
  "=": (a, b) => a === b,
  "<": (a, b) => a < b,
  ">": (a, b) => a > b,
  "~": (a, b) => a.includes(b),
};
const SIGN = `\\s*(${Object.keys(SIGNS).join("|")})\\s*`;
// As in 'task=open door' or in task="open door".
const CONDITION = new RegExp(
  `(?:--where\\s+)?(?:(["'])([^"']+?)${SIGN}(.*?)\\1|([^\\s"'=!<>~]+)${SIGN}(?:(["'])(.*?)\\7|(\\S*)))`,
  "g",
);
const EPISODE = /(?:^|\s)ep(?:isode)?[\s:]*(\d+)(?=\s|$)/;
const IN_A_WORD = "[\\p{sc=Latin}\\p{sc=Cyrillic}\\p{sc=Greek}\\d_-]";
const NUMBERS = { true: 1, yes: 1, false: 0, no: 0, inf: Infinity, "-inf": -Infinity };
const PLAIN = "tag step rank worker env episode seed return length outcome success standing";
const own = (name) => (clip) => clip[name];
const FIELDS = new Map([
  ...`${PLAIN} caption complete terminated job`.split(" ").map((name) => [name, own(name)]),
  ["frames", (clip) => clip.num_frames || null],
  ["file", own("key")],
  ["id", own("clip_id")],
  ["counted", ({ standing }) => standing && ["counted", "pending"].includes(standing)],
  ["pending", ({ standing }) => standing && standing === "pending"],
  ["discard", ({ standing }) => standing === "discarded"],
  ["run", (clip) => clip.run.name],
]);
const AS_IN_PYTHON = new Map([
  ["env_index", "env"],
  ["episode_return", "return"],
  ["episode_length", "length"],
  ["num_frames", "frames"],
]);

/**
 * Returns its terms. Each has a `test` of a clip, or else an `error`. One that asks for one value
 * of a text in info has that `field` and `text`, and one that the commands take has its `where`.
 */
export function parseSearch(search) {
  const whole = exactly(search);
  if (whole) return [whole];
  const conditions = [...search.matchAll(CONDITION)].map((m) =>
    m[1] ? condition(m[2].trim(), m[3], m[4].trim()) : condition(m[5], m[6], m[8] ?? m[9]),
  );
  const rest = search.replace(CONDITION, " ").trim();
  return rest ? [...conditions, exactly(rest) ?? byWords(rest.toLowerCase())] : conditions;
}

/** All of a text in info finds only that text, and no longer one. */
function exactly(search) {
  const all = [...library.texts].flatMap(([name, values]) => values.map((value) => [name, value]));
  let found = all.filter(([, value]) => value === search);
  const loose = search.trim().toLowerCase();
  if (!found.length) found = all.filter(([, value]) => value.toLowerCase() === loose);
  if (!found.length) return null;
  const test = (clip) => found.some(([name, value]) => clip[name] === value);
  const [[field, text]] = found;
  return found.length > 1 ? { test } : { test, field, text, where: `${field}=${text}` };
}

function byWords(search) {
  const episode = EPISODE.exec(search)?.[1];
  const finder = (word) =>
    new RegExp(`(?<!${IN_A_WORD})${word.replace(/[$(-+./?[-^{-}]/g, "\\$&")}(?!${IN_A_WORD})`, "u");
  const words = search.replace(EPISODE, " ").split(/\s+/).filter(Boolean);
  const [finders, phrase] = [words.map(finder), finder(search)];
  const test = (clip) => {
    if ([clip.key, clip.file].some((file) => file.toLowerCase() === search)) return true;
    const texts = [fileName(clip), clip.tag, clip.caption, ...infoFields(clip).map((f) => clip[f])]
      .filter((value) => typeof value === "string")
      .join("\n")
      .toLowerCase();
    if (episode && !(clip.episode == null ? phrase.test(texts) : clip.episode === +episode))
      return false;
    return finders.every((one, n) => one.test(texts) || words[n] === String(clip.episode));
  };
  return { test };
}

/** A name in info that a field has too is written as info.<name>, unless that field is empty. */
function fieldOf(name) {
  const usual = AS_IN_PYTHON.get(name) ?? name;
  const isUnused = () => library.clips.every((clip) => FIELDS.get(usual)(clip) == null);
  if (library.infoFields.has(INFO + name) && (!FIELDS.has(usual) || isUnused())) return INFO + name;
  return [usual.toLowerCase(), name].find((one) => FIELDS.has(one) || library.infoFields.has(one));
}

function condition(name, sign, text) {
  const field = fieldOf(name);
  if (!field) {
    const names = [...FIELDS.keys(), ...library.infoFields].join(", ");
    return { error: `There is no field "${name}". These are: ${names}.` };
  }
  const [get, compare] = [FIELDS.get(field) ?? own(field), SIGNS[sign]];
  const isEqual = sign === "=" || sign === "==";
  const word = text.toLowerCase();
  const number = Object.hasOwn(NUMBERS, word) ? NUMBERS[word] : parseNumber(text);
  const has = (...types) => library.clips.some((clip) => types.includes(typeof (get(clip) ?? {})));
  const isNoNumber = Number.isNaN(number) && !["-", "nan"].includes(word) && sign !== "~";
  if (isNoNumber && has("number", "boolean") && !has("string"))
    return { error: `${name} is compared with a number, or with yes or no; got "${text}".` };
  const test = (clip) => {
    const value = get(clip);
    if (typeof value === "string") return compare(value, text);
    if (value == null || text === "-") return text === "-" && (value == null) === isEqual;
    if (sign === "~") return compare(String(value), text);
    const isSame = !/^-?\d+$/.test(text) && value === Math.fround(number); // As float32.
    return compare(isSame ? number : Number(value), number);
  };
  const written = has("string") || !/\d/.test(text) || sign === "~" ? text : number; // As for 200K.
  const where = field === "run" ? null : `${field}${sign}${written}`;
  return {
    test,
    where,
    ...(isEqual && library.texts.get(field)?.includes(text) && { field, text }),
  };
}
