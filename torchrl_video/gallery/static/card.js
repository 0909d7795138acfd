import { badge, describe, mark, verdict } from "#clips.js";
import { make, setText } from "#dom.js";
import { library } from "#library.js";
import { counted, formatNumber } from "#numbers.js";

/** A long name loses its beginning, since the seed tends to be at its end. */
export const runName = () =>
  make(
    "span",
    { className: "run" },
    make("i"),
    make("span", { className: "line tail" }, make("bdi")),
  );

/** Among Hydra's overrides the seed may stand anywhere. What the setting lacks is put last. */
function withSeedLast({ name, setting }) {
  const shared = new Set(setting.split(" "));
  return name
    .split(" ")
    .toSorted((a, b) => isSeed(a, shared) - isSeed(b, shared))
    .join(" ");
}

const isSeed = (word, shared) => word.includes("=") && !shared.has(word);

/** Gives a card or pane what may change while it is on screen: its run's name and its colour. */
export function dress(element, clip) {
  element.style.setProperty("--colour", library.colourOf(clip));
  element.classList.toggle("failed", verdict(clip) === "failure");
  const run = Object.assign(element.querySelector(".run"), {
    hidden: !library.hasRuns,
    title: clip.run.key,
  });
  setText(run.querySelector("bdi"), withSeedLast(clip.run));
}

export function makeCard(clip, onPick) {
  const line = (className, ...children) =>
    make("span", { className: `line ${className}` }, ...children);
  const earned = clip.return != null && make("b", { title: "return" }, formatNumber(clip.return));
  const outcome = clip.outcome && make("span", { className: clip.outcome }, clip.outcome);
  const size =
    clip.length == null ? counted(clip.num_frames, "frame") : counted(clip.length, "step");
  const open = make(
    "button",
    {
      className: "open",
      title: clip.caption ?? clip.key,
      onclick: (event) => onPick(clip, event.shiftKey),
    },
    make("span", { className: "thumbnail" }),
    make("span", { className: "badges" }, badge(verdict(clip)), badge(mark(clip))),
    make("span", { className: "name" }, make("bdi", { className: "line" }, clip.tag), earned),
    runName(),
    line("", describe(clip, clip.env == null ? ["step", "episode"] : ["step", "env"])),
    line("muted", outcome, outcome && " · ", make("bdi", {}, clip.caption || size)),
  );
  const label = "Play side by side";
  const add = make("button", { className: "corner", title: label, ariaLabel: label }, "+");
  add.onclick = () => onPick(clip, true);
  const card = make("div", { className: "card", role: "listitem" }, open, add);
  card.dataset.file = clip.key;
  return card;
}
