// Says in words what the lines and points of the plot are: in its tooltip, and in its legend.

import { describe } from "#clips.js";
import { byId, make } from "#dom.js";
import { library } from "#library.js";
import { clamp, counted, formatNumber, formatShare, formatWhole } from "#numbers.js";

const MOST_ROWS = 6;
const GAP = 12;

function swatch(of, dashes = null) {
  const element = make("i", { style: `--colour:${library.colourOf(of)}` });
  if (!dashes) return element;
  let end = 0;
  const stops = dashes.map((size, n) =>
    n % 2 ? `#0000 0 ${(end += size - 2)}px` : `#000 0 ${(end += size + 2)}px`,
  );
  element.className = "stroke";
  if (stops.length) element.style.maskImage = `repeating-linear-gradient(90deg, ${stops})`;
  return element;
}

/** Its steps, and its value with what that rests on. */
function describePoint({ point, series }, field) {
  const format = field === "success" ? formatShare : formatNumber;
  const among = point.count
    ? `${field === "success" ? "of" : "over"} ${counted(point.count, series.isScalar ? "value" : "episode")}`
    : `± ${format(point.spread)} over ${counted(point.seeds, "seed")}`;
  const steps =
    point.first < point.last
      ? `steps ${formatWhole(point.first)} to ${formatWhole(point.last)}`
      : `${point.isExact === false ? "near " : ""}step ${formatWhole(point.step)}`;
  const interval = point.interval?.map((end) => `${(100 * end).toFixed(1)}%`).join(" to ");
  return [steps, `${format(point.value)} ${among}${interval ? ` (${interval})` : ""}`];
}

/** Of all the targets in one place. A click plays the first. */
export function showTooltip(targets, field) {
  const tooltip = Object.assign(byId("tooltip"), { hidden: !targets.length });
  if (!targets.length) return;
  const rows = targets.slice(0, MOST_ROWS).map((target) => {
    const { clip, series, name } = target;
    const facts = clip
      ? [
          library.hasRuns && clip.run.name,
          describe(clip, [...new Set(["step", field, "return", "length"])]),
        ]
      : [name, ...describePoint(target, field)];
    return make(
      "div",
      { className: "run" },
      swatch(clip ?? series),
      facts.filter(Boolean).join(" · "),
    );
  });
  const more = targets.length > MOST_ROWS ? `${targets.length - MOST_ROWS} more are here. ` : "";
  const hint = targets.length > 1 && (targets[0].clip || targets[0].point.count);
  const last = more + (hint ? "Clicks play these in turn, from the top." : "");
  tooltip.replaceChildren(...rows, ...(last ? [make("small", {}, last)] : []));
  tooltip.style.left = 0;
  const [{ x, y }, { offsetWidth: width, offsetHeight: height }] = [targets[0], tooltip];
  const box = tooltip.parentElement.getBoundingClientRect();
  tooltip.style.left = `${clamp(x - width / 2, 0, box.width - width)}px`;
  tooltip.style.top = `${box.top + y > height + GAP ? y - height - GAP : y + GAP}px`;
}

/** That of a split plot is a summary, with the last point of each line. */
export function showLegend(lines, field) {
  const entries = lines.flatMap(({ series, name, dashes, points }) => [
    make("span", { className: "run" }, swatch(series, dashes), make("bdi", {}, name)),
    ...(library.split ? describePoint({ series, point: points.at(-1) }, field) : []).map((text) =>
      make("span", {}, text),
    ),
  ]);
  byId("legend").classList.toggle("table", Boolean(library.split));
  byId("legend").replaceChildren(...entries);
}
