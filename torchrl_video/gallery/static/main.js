// Joins the parts. Each action changes the view in the address, and the parts then show that.

import { amend, isPasted, navigate, onTravel, view } from "#address.js";
import { isViewable, preferring, subjectOf } from "#clips.js";
import { showCommands } from "#commands.js";
import { acrossRuns, acrossSteps, behind, evaluationOf } from "#compare.js";
import { byId, make, tell } from "#dom.js";
import { Filters } from "#filters.js";
import { followTheme, showHeader, showMissingRuns } from "#header.js";
import { bindKeys } from "#keys.js";
import { labelKeys, showLabels } from "#labels.js";
import { library } from "#library.js";
import { ClipList } from "#list.js";
import { clamp } from "#numbers.js";
import { MAX_PANES, Player } from "#player.js";
import { Plot } from "#plot.js";
import { filtered, sorted } from "#query.js";
import { showSameSeed } from "#seeds.js";
import { saveFrame } from "#snapshot.js";
import { poll } from "#updates.js";

let listed = []; // Filtered and sorted.
let chosen = []; // In the player.

const filters = new Filters(() => showList());
const list = new ClipList(pick);
const plot = new Plot({
  onPick: pick,
  onEvaluation: (...target) => compare(behind(listed, ...target)),
  onChange: () => showChosen(chosen),
});
const player = new Player({
  onClose: (clip) => pick(clip, true),
  onOpen: (clip) => pick(clip, false),
  onCamera: (clip, other) =>
    rearrange([...new Set(chosen.map((own) => (own === clip ? other : own)))]),
  onPlace: () => showCommands(player.onScreen),
});

const keysOf = (clips) => clips.map((clip) => clip.address);
const isBeside = () => getComputedStyle(byId("player")).position === "sticky";

const revealPlayer = () => isBeside() || byId("player").scrollIntoView();

function showList(isNews = false) {
  listed = sorted(filtered(library.clips));
  filters.show(listed);
  plot.show(listed, chosen);
  if (isNews) list.update(listed);
  else list.show(listed);
}

function showChosen(clips) {
  chosen = clips;
  player.show(chosen);
  plot.show(listed, chosen);
  list.mark(chosen);
  showLabels(chosen);
  showSameSeed(chosen.at(-1), (pair) =>
    compare({ clips: pair, note: `Both began with seed ${pair[0].seed}.` }),
  );
}

/** Shows all that the address says. Without a clip there, it plays the newest. */
function showView() {
  const isNew = isPasted();
  showList();
  if (!library.clips.length) return;
  const wanted = [...new Set(view.getAll("clip"))];
  const found = [...new Set(wanted.map((key) => library.find(key)))].filter(Boolean);
  const lost = wanted.filter((key) => !library.find(key));
  tell(lost.length ? `This gallery has no ${lost.join(", ")}.` : "");
  const viewable = preferring(listed.length ? filtered(library.clips) : library.clips, isViewable);
  showChosen(
    found.length
      ? found.slice(0, MAX_PANES)
      : preferring(viewable, (clip) => !clip.isAside).slice(-1),
  );
  player.followView();
  if (!lost.length) amend({ clip: keysOf(chosen) });
  if (isNew && isBeside() && listed.includes(found[0])) list.reveal(found[0]);
}

function play(clips, more = {}) {
  navigate({ clip: keysOf(clips), frame: null, ...more });
  tell();
  showChosen(clips);
  player.followView();
}

/** Plays a clip alone; or adds it to those side by side, or takes it away. */
function pick(clip, beside) {
  if (!beside) {
    play([clip]);
    return revealPlayer();
  }
  const others = chosen.filter((other) => other !== clip);
  if (!others.length) return;
  if (others.length === MAX_PANES) return tell(`At most ${MAX_PANES} clips play side by side.`);
  rearrange(others.length < chosen.length ? others : [...others, clip]);
}

/** Changes the panes, and stays at the frame. */
function rearrange(clips) {
  navigate({ clip: keysOf(clips) });
  list.steady(() => {
    tell();
    showChosen(clips);
    player.tellPlace();
  });
}

function compare({ clips, filters: narrowed, note }) {
  if (clips) play(clips.slice(0, MAX_PANES));
  const listThem = () => {
    navigate(narrowed);
    showList();
    byId("filters").scrollIntoView();
  };
  tell(note, ...(narrowed ? [" ", make("button", { onclick: listThem }, "List them")] : []));
  if (clips) revealPlayer();
  else if (!isBeside()) byId("note").scrollIntoView({ block: "nearest" });
}

function moveOn(places) {
  const { clips } = list;
  // A label may have taken the clip out of the list. It goes on from where that would stand.
  const place = clips.indexOf(chosen.at(-1));
  const gap = () => sorted(library.clips.filter((clip) => known.has(clip))).indexOf(chosen.at(-1));
  const known = new Set([...clips, chosen.at(-1)]);
  let wanted = place < 0 ? gap() + places - (places > 0) : place + places;
  const isSame = (clip) => clip && chosen.length && subjectOf(clip) === subjectOf(chosen.at(-1));
  while (isSame(clips[wanted])) wanted += places; // A key would take its label off again.
  if (isSame(clips[clamp(wanted, 0, clips.length - 1)])) return;
  const next = clips[clamp(wanted, 0, clips.length - 1)];
  if (!next) return;
  play([next]);
  if (isBeside()) list.reveal(next);
}

function take(data) {
  const isLost = (key) => !library.find(key);
  const awaited = view.getAll("clip").filter(isLost);
  const hasChanged = library.take(data);
  showHeader(data);
  if (!hasChanged) return;
  byId("across-runs").hidden = !library.hasRuns;
  const current = chosen.map((clip) => library.current(clip)).filter(Boolean);
  if (!current.length || !awaited.every(isLost)) {
    showChosen([]);
    return showView();
  }
  if (String(keysOf(current)) !== String(keysOf(chosen))) amend({ clip: keysOf(current) });
  showList(true);
  showChosen(current);
}

byId("across-steps").onclick = () => compare(acrossSteps(chosen[0], listed));
byId("across-runs").onclick = () => compare(acrossRuns(chosen[0]));
byId("evaluation").onclick = () => compare(evaluationOf(chosen[0]));
byId("save").onclick = () =>
  saveFrame(() => {
    player.step(0);
    return player.onScreen;
  });
byId("show-commands").onclick = ({ target }) => {
  target.ariaExpanded = byId("commands").hidden;
  byId("commands").toggleAttribute("hidden");
  showCommands(player.onScreen);
  byId("commands").scrollIntoView({ block: "nearest" });
};
bindKeys({
  " ": () => player.toggle(),
  ArrowLeft: (isShifted) => player.step(isShifted ? -10 : -1),
  ArrowRight: (isShifted) => player.step(isShifted ? 10 : 1),
  0: () => player.goTo(0),
  "-": () => player.changeSpeed(-1),
  "+": () => player.changeSpeed(1),
  "=": () => player.changeSpeed(1),
  n: () => moveOn(1),
  p: () => moveOn(-1),
  ...labelKeys,
});
followTheme(() => {
  plot.draw();
  player.redraw();
});
onTravel(showView);

const data = JSON.parse(byId("data").textContent);
take(data);
if (library.server) poll((update) => list.steady(() => take(update)));
else showMissingRuns(data);
