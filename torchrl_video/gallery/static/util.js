// The scripts of this folder are joined into one module, in the order that page.py lists.

const byId = (id) => document.getElementById(id);

/** Children that are strings become text, never markup. */
function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null));
  return element;
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });
const COMPACT = new Intl.NumberFormat("en-US", { notation: "compact", maximumSignificantDigits: 12 });

function formatNumber(value) {
  const size = Math.abs(value);
  if (Number.isFinite(size) && size !== 0 && (size < 1e-3 || size >= 1e12)) return value.toExponential(1);
  return (size >= 1000 ? WHOLE : SHORT).format(value);
}

const counted = (count, noun) => `${WHOLE.format(count)} ${noun}${count === 1 ? "" : "s"}`;

/** The lowest and highest finite number, or [0, 0]. */
function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 0];
}

const scale = ([low, high], from, to) => (value) =>
  low === high ? (from + to) / 2 : from + ((to - from) * (value - low)) / (high - low);

/** Clears a canvas, and returns a pen that draws on it in CSS pixels. */
function freshPen(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.lineJoin = "round";
  return { pen, width, height };
}

function strokeLine(pen, points, colour, width) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

/** A clip as the page uses it, from an entry of the data. */
function toClip(entry, runs) {
  const earned = entry.episode_return;
  const special = { nan: NaN, inf: Infinity, "-inf": -Infinity };
  return {
    ...entry,
    run: runs[entry.run],
    name: runs.length > 1 ? `${runs[entry.run]}: ${entry.tag}` : entry.tag,
    env: entry.env_index,
    return: typeof earned === "string" ? special[earned] : earned,
    length: entry.episode_length,
    kind: entry.missing ? "missing" : { mp4: "video", webm: "video", gif: "gif" }[entry.file.split(".").pop()] ?? "tensor",
  };
}

const isViewable = (clip) => clip.kind === "video" || clip.kind === "gif";

/** The items that pass a test, or all if none does. */
const preferring = (items, test) => (items.some(test) ? items.filter(test) : items);

/** Leaves out unfinished episodes, unless they have outlasted the finished ones. */
function fairSample(clips) {
  const isWhole = (clip) => clip.outcome !== "unfinished";
  const [, longest] = extent(clips.filter(isWhole).map((clip) => clip.length));
  return clips.filter((clip) => isWhole(clip) || clip.length >= longest);
}

/** Such as "step 1,000 · return 12", from those of the fields that the clip has. */
function describe(clip, fields) {
  const known = fields.filter((field) => clip[field] != null);
  const shown = (field) => (field === "return" ? formatNumber(clip[field]) : WHOLE.format(clip[field]));
  return known.map((field) => `${field} ${shown(field)}`).join(" · ");
}
