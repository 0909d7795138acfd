// A clip as the page uses it, and its fields by name.

import { make } from "#dom.js";
import { formatNumber, formatWhole } from "#numbers.js";

export const INFO = "info.";
const KINDS = { mp4: "video", webm: "video", gif: "gif", json: "curves" };
const NOT_FINITE = { nan: NaN, inf: Infinity, "-inf": -Infinity };

export const inRun = (run, name) => (run.key === "." ? name : `${run.key}/${name}`).toWellFormed();

export function toClip(entry, id, run) {
  const earned = entry.episode_return;
  const clip = Object.assign(entry, {
    id,
    run,
    key: inRun(run, entry.file),
    env: entry.env_index,
    return: typeof earned === "string" ? NOT_FINITE[earned] : earned,
    length: entry.episode_length,
    isFinished: entry.outcome !== "unfinished",
    // It does not show how an episode of its step came out. A pending clip has no step.
    isAside: Boolean(mark(entry) || entry.goes_on),
    kind: entry.waiting ? "waiting" : (KINDS[entry.file.split(".").pop()] ?? "tensor"),
  });
  for (const [name, value] of Object.entries(entry.info ?? {})) {
    clip[INFO + name] = typeof value === "object" ? NOT_FINITE[value.float] : value;
  }
  return clip;
}

/** The cameras and parts of one episode share their labels. */
export const subjectOf = (clip) => `${clip.run.number} ${clip.subject}`;

export const isViewable = (clip) => clip.kind === "video" || clip.kind === "gif";
export const isKnown = (value) => value != null && !Number.isNaN(value);
export const fileName = (clip) => clip.file.split("/").pop();
export const infoFields = (clip) => Object.keys(clip.info ?? {}).map((name) => INFO + name);
export const titleOf = (field) => (field.startsWith(INFO) ? field.slice(INFO.length) : field);

/** An episode that is cut short before it has succeeded has not failed either. */
export function verdict(clip) {
  if (clip.success == null || (clip.isAside && !clip.isFinished && !clip.success)) return null;
  return clip.success ? "success" : "failure";
}

/** Such as "success to failure", if its seed came out otherwise the time before. */
export function change(clip) {
  const [then, now] = [clip.before?.success ? "success" : "failure", verdict(clip)];
  return clip.before && now && now !== then ? `${then} to ${now}` : null;
}

/** The items that pass a test, or all if none does. */
export const preferring = (items, test) => (items.some(test) ? items.filter(test) : items);

/** Why a clip's episode is in no mean, if it is in none. */
export const mark = (clip) => (clip.standing === "counted" ? null : clip.standing);

/** Such as "step 1,000 · return 12", from those of the fields that the clip has. */
export function describe(clip, fields) {
  const shown = (value, field) => {
    if (typeof value === "boolean") return value ? "yes" : "no";
    if (typeof value === "string") return value;
    return Number.isInteger(value) && field !== "return" ? formatWhole(value) : formatNumber(value);
  };
  const known = fields.filter((field) => clip[field] != null);
  return known.map((field) => `${titleOf(field)} ${shown(clip[field], field)}`).join(" · ");
}

const MEANINGS = {
  pending: "It waits for the step of a dump, and is in no point of the plot.",
  leftover: "It was cut short, and is in no mean.",
  discarded: "A label leaves it out of datasets, exports and means.",
  replaced: "A later job has repeated its step, so it is in no mean.",
  new: "It joins the plot when the run's episodes are next read.",
};

export const badge = (word) =>
  word && make("span", { className: `badge ${word}`, title: MEANINGS[word] ?? "" }, word);
