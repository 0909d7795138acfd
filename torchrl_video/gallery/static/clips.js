// A clip as the page uses it, and its fields by name.

import { make } from "#dom.js";
import { distinct, extent, formatNumber, formatWhole, nearest } from "#numbers.js";

export const INFO = "info.";
const KINDS = { mp4: "video", webm: "video", gif: "gif" };
const NOT_FINITE = { nan: NaN, inf: Infinity, "-inf": -Infinity };

export function toClip(entry, id, run) {
  const earned = entry.episode_return;
  const clip = Object.assign(entry, {
    id,
    run,
    key: (run.key === "." ? entry.file : `${run.key}/${entry.file}`).toWellFormed(),
    env: entry.env_index,
    return: typeof earned === "string" ? NOT_FINITE[earned] : earned,
    length: entry.episode_length,
    isFinished: entry.outcome !== "unfinished",
    isStub: false,
    kind: entry.missing ? "missing" : (KINDS[entry.file.split(".").pop()] ?? "tensor"),
  });
  for (const [name, value] of Object.entries(entry.info ?? {})) {
    clip[INFO + name] = typeof value === "object" ? NOT_FINITE[value.float] : value;
  }
  return clip;
}

export const isViewable = (clip) => clip.kind === "video" || clip.kind === "gif";
export const isKnown = (value) => value != null && !Number.isNaN(value);
export const fileName = (clip) => clip.file.split("/").pop();
export const infoFields = (clip) => Object.keys(clip.info ?? {}).map((name) => INFO + name);
export const titleOf = (field) => (field.startsWith(INFO) ? field.slice(INFO.length) : field);

/** A stub that has not succeeded yet has not failed either. */
export function verdict(clip) {
  if (clip.success == null || (clip.isStub && !clip.success)) return null;
  return clip.success ? "success" : "failure";
}

/** The items that pass a test, or all if none does. */
export const preferring = (items, test) => (items.some(test) ? items.filter(test) : items);

export const bySeries = (clips) => Map.groupBy(clips, (clip) => `${clip.run.number} ${clip.tag}`);

/**
 * A stub says nothing of how an episode comes out. It is unfinished, and either goes on in a later
 * clip or is shorter than a finished episode of the nearest step. Clips come oldest first.
 */
export function markStubs(clips) {
  for (const series of bySeries(clips).values()) {
    const parts = series.filter((clip) => !clip.complete);
    if (!parts.length) continue;
    const finished = Map.groupBy(
      series.filter((clip) => clip.isFinished),
      (clip) => clip.step,
    );
    const steps = distinct(finished.keys());
    const episodeOf = (clip) => `${clip.rank} ${clip.worker} ${clip.env} ${clip.episode}`;
    const lastParts = new Map(parts.map((clip) => [episodeOf(clip), clip]));
    for (const clip of parts.filter((part) => !part.isFinished)) {
      const others = finished.get(nearest(steps, clip.step)) ?? [];
      const last = lastParts.get(episodeOf(clip));
      const goesOn = last.length > clip.length && last.num_frames <= last.length - clip.length + 1;
      clip.isStub = goesOn || (clip.length ?? 0) < extent(others.map((other) => other.length))[1];
    }
  }
}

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

export const badge = (word) => word && make("span", { className: `badge ${word}` }, word);
