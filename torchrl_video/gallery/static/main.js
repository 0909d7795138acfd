const POLL_MS = 2000;
const STEPS_COMPARED = 4;

const byUrl = new Map();
let received = 0; // Entries, some of which replace or remove others.
let all = []; // Oldest first.
let shown = []; // Filtered and sorted.
let chosen = []; // In the player.

const filters = new Filters(refilter);
const list = new ClipList(pick);
const plot = new Plot(pick);
const player = new Player((clip) => pick(clip, true));

function refilter() {
  shown = filters.apply(all);
  list.show(shown, chosen);
  plot.show(shown, chosen);
}

function choose(clips) {
  chosen = clips.slice(-Player.MAX_PANES);
  player.show(chosen);
  refilter();
}

const isBeside = () => getComputedStyle(byId("player")).position === "sticky";

/** Plays a clip alone; or adds it to those side by side, or takes it away. */
function pick(clip, beside) {
  const others = chosen.filter((other) => other !== clip);
  if (!beside) {
    choose([clip]);
    if (!isBeside()) byId("player").scrollIntoView();
  } else if (others.length) choose(others.length < chosen.length ? others : [...others, clip]);
}

const closest = (clips, distance) => clips.reduce((best, clip) => (distance(clip) < distance(best) ? clip : best));

/** The clips that are like the first one in the player. */
const peers = (clips) => clips.filter((clip) => clip.tag === chosen[0].tag && clip.kind === chosen[0].kind);

/** The one in the middle by return, so that a comparison flatters nobody. */
function typical(clips) {
  const ranked = fairSample(clips).toSorted((a, b) => a.return - b.return);
  return ranked[Math.floor(ranked.length / 2)];
}

function compareSteps() {
  const byStep = Map.groupBy(peers(shown).filter((clip) => clip.run === chosen[0].run), (clip) => clip.step);
  const steps = [...byStep.keys()].sort((a, b) => a - b);
  const places = Array.from({ length: STEPS_COMPARED }, (_, i) => Math.round((i * (steps.length - 1)) / (STEPS_COMPARED - 1)));
  if (steps.length) choose([...new Set(places)].map((place) => typical(byStep.get(steps[place]))));
}

function compareRuns() {
  const [first] = chosen;
  const others = [...Map.groupBy(peers(all).filter((clip) => clip.run !== first.run), (clip) => clip.run).values()];
  const counterparts = others.map((clips) => {
    const { step } = closest(clips, (clip) => Math.abs(clip.step - first.step));
    return typical(clips.filter((clip) => clip.step === step));
  });
  choose([first, ...counterparts].slice(0, Player.MAX_PANES));
}

function moveOn(places) {
  const next = shown[clamp(shown.indexOf(chosen.at(-1)) + places, 0, shown.length - 1)];
  if (!next) return;
  choose([next]);
  if (isBeside()) list.reveal(next);
}

function onKey(event) {
  const { target, key } = event;
  const isTyping = target.matches("select, input:not([type=range])");
  // Space presses a button that the keyboard has reached.
  const presses = key === " " && target.matches("summary, button") && !wasClicked;
  if (isTyping || presses || event.ctrlKey || event.metaKey || event.altKey) return;
  const stride = event.shiftKey ? 10 : 1;
  const action = {
    " ": () => player.toggle(),
    ArrowLeft: () => player.step(-stride),
    ArrowRight: () => player.step(stride),
    0: () => player.goTo(0),
    "-": () => player.changeSpeed(-1),
    "+": () => player.changeSpeed(1),
    "=": () => player.changeSpeed(1),
    n: () => moveOn(1),
    p: () => moveOn(-1),
  }[key.length === 1 ? key.toLowerCase() : key];
  if (key === "Tab") wasClicked = false;
  if (!action) return;
  event.preventDefault();
  action();
}

function setTheme(theme) {
  document.documentElement.dataset.theme = theme;
  byId("theme").textContent = theme === "dark" ? "Light" : "Dark";
  plot.draw();
  player.redraw();
}

function take({ runs, clips, problems, problem_count: count }) {
  const notice = byId("problems");
  notice.hidden = !count;
  notice.firstElementChild.textContent = `${counted(count, "problem")} in the run; all else is shown`;
  if (notice.dataset.count !== String(count)) {
    notice.lastElementChild.replaceChildren(...problems.map((problem) => make("li", {}, problem)));
    notice.dataset.count = count;
  }
  for (const entry of clips) entry.gone ? byUrl.delete(entry.url) : byUrl.set(entry.url, toClip(entry, runs));
  received += clips.length;
  all = [...byUrl.values()].sort((a, b) => a.time - b.time);
  document.title = byId("title").textContent = runs.join(", ");
  byId("summary").textContent = counted(all.length, "clip");
  byId("across-runs").hidden = runs.length < 2;
  byId("empty").hidden = all.length > 0;
  document.querySelector("main").hidden = !all.length;
  if (!clips.length || !all.length) return;
  filters.offer(all);
  plot.offer(all);
  const current = chosen.map((clip) => byUrl.get(clip.url)).filter(Boolean);
  if (!current.length) choose([preferring(all, isViewable).at(-1)]);
  else if (chosen.every((clip, place) => clip === current[place])) refilter();
  else choose(current);
}

async function poll(server) {
  const update = await fetch(`clips.json?after=${received}`).then((reply) => reply.json()).catch(() => null);
  const state = update ? "live" : "offline";
  Object.assign(byId("live"), { hidden: false, className: `badge ${state}`, textContent: state });
  if (update?.server === server) take(update);
  else if (update) location.reload(); // A new server numbers its clips anew.
  setTimeout(poll, POLL_MS, server);
}

let wasClicked = false;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
systemIsDark.onchange = () => setTheme(systemIsDark.matches ? "dark" : "light");
systemIsDark.onchange();
byId("theme").onclick = () => setTheme(document.documentElement.dataset.theme === "dark" ? "light" : "dark");
byId("across-steps").onclick = compareSteps;
byId("across-runs").onclick = compareRuns;
addEventListener("pointerdown", () => (wasClicked = true));
addEventListener("change", ({ target }) => wasClicked && target.matches("select") && target.blur());
addEventListener("keydown", onKey);

const data = JSON.parse(byId("data").textContent);
take(data);
if (data.server) poll(data.server);
