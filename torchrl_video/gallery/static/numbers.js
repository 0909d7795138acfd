const WHOLE = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const SHORT = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 4 });
const COMPACT = new Intl.NumberFormat("en-US", {
  notation: "compact",
  maximumSignificantDigits: 12,
});
const COLLATOR = new Intl.Collator(undefined, { numeric: true });
const POWERS = { k: 3, m: 6, b: 9, t: 12 };
const WRITTEN = /^([-+]?(?:\d{1,3}(?:,\d{3})+|\d*)(?:\.\d*)?)(?:(e[-+]?\d+)|([kmbt]))?$/;

export const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
export const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
export const formatWhole = WHOLE.format;
export const formatCompact = COMPACT.format;
export const formatShare = (share) => `${SHORT.format(100 * share)}%`;
export const counted = (count, noun) => `${formatWhole(count)} ${noun}${count === 1 ? "" : "s"}`;

export function compareValues(a, b) {
  if (typeof a === "string" || typeof b === "string") return COLLATOR.compare(a, b);
  return a < b ? -1 : Number(a > b);
}

export function formatNumber(value) {
  const size = Math.abs(value);
  const isExtreme = Number.isFinite(size) && size !== 0 && (size < 1e-3 || size >= 1e12);
  return isExtreme ? value.toExponential(1) : (size >= 1000 ? WHOLE : SHORT).format(value);
}

/** Reads a number in any form that the page prints, such as 200K or 200,000. Else it is NaN. */
export function parseNumber(text) {
  const match = WRITTEN.exec(text.toLowerCase().replace(/[\s_]/g, "").replace("−", "-"));
  if (!match) return NaN;
  const [, digits, exponent, suffix] = match;
  return Number(digits.replaceAll(",", "") + (exponent ?? `e${POWERS[suffix] ?? 0}`));
}

/** The lowest and highest finite number, or [0, 0]. */
export function extent(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (!Number.isFinite(value)) continue;
    low = Math.min(low, value);
    high = Math.max(high, value);
  }
  return low <= high ? [low, high] : [0, 0];
}

export function scale([low, high], from, to) {
  return (value) =>
    low === high ? (from + to) / 2 : from + ((to - from) * (value - low)) / (high - low);
}

/** About `count` round numbers within a range, at least `finest` apart. */
export function ticks([low, high], count, finest) {
  const rough = Math.max(finest, (high - low) / count);
  const unit = 10 ** Math.floor(Math.log10(rough));
  const step = unit * [1, 2, 5, 10].find((factor) => factor * unit >= 0.8 * rough);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  if (!(length > 0 && length < 99)) return [low];
  return Array.from({ length }, (_, i) => (first + i) * step + 0);
}

/** The place of the first of some rising numbers that is at least `value`. */
export function bisect(sorted, value) {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle] < value) low = middle + 1;
    else high = middle;
  }
  return low;
}

export function nearest(sorted, value) {
  const place = bisect(sorted, value);
  const [before, after] = [sorted[place - 1] ?? -Infinity, sorted[place] ?? Infinity];
  return value - before <= after - value ? before : after;
}

export const distinct = (numbers) => [...new Set(numbers)].sort((a, b) => a - b);
