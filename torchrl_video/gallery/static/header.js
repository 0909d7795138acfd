// The top of the page: its title, its theme, the server's state, and the runs' problems.

import { byId, make, setText } from "#dom.js";
import { library } from "#library.js";
import { isPresent, missingRun } from "#media.js";
import { counted } from "#numbers.js";

export function showHeader({ title, problems, problem_count: count }) {
  setText(byId("title"), (document.title = title));
  const runs = library.hasRuns ? ` in ${counted(library.runs.length, "run")}` : "";
  setText(byId("summary"), counted(library.clips.length, "clip") + runs);
  byId("empty").hidden = !library.isEmpty;
  const main = Object.assign(document.querySelector("main"), { hidden: library.isEmpty });
  main.classList.toggle("no-clips", !library.clips.length);
  showProblems(problems, count);
}

/** "live", "offline", or "silent" while a request has long had no answer. */
export function showConnection(state) {
  const textContent = state === "silent" ? "no answer" : state;
  Object.assign(byId("live"), { hidden: false, className: `badge ${state}`, textContent });
}

/** For a page on disk, which may have been sent without some of its runs. */
export async function showMissingRuns({ problems, problem_count: count }) {
  const missing = [];
  for (const run of library.runs) {
    if (await isPresent(run)) continue;
    missing.push(missingRun(run));
    showProblems([...missing, ...problems], missing.length + count);
  }
}

export function followTheme(onChange) {
  const root = document.documentElement.dataset;
  const setDark = (isDark) => {
    root.theme = isDark ? "dark" : "light";
    byId("theme").textContent = isDark ? "Light" : "Dark";
    onChange();
  };
  const system = matchMedia("(prefers-color-scheme: dark)");
  system.onchange = () => setDark(chosenTheme() ? chosenTheme() === "dark" : system.matches);
  byId("theme").onclick = () => {
    setDark(root.theme !== "dark");
    chosenTheme((root.theme === "dark") === system.matches ? "" : root.theme);
  };
  system.onchange();
}

/** Gets or sets the one that the reader prefers to the system's. A browser may refuse to store it. */
function chosenTheme(theme) {
  try {
    if (theme !== undefined) localStorage.setItem("torchrl-video theme", theme);
    return localStorage.getItem("torchrl-video theme");
  } catch {
    return null;
  }
}

function showProblems(problems, count) {
  const notice = Object.assign(byId("problems"), { hidden: !count });
  const [summary, list] = notice.children;
  setText(summary, `${counted(count, "problem")}; all else is shown. ${problems[0]}`);
  if (list.textContent === problems.join("")) return;
  list.replaceChildren(...problems.map((problem) => make("li", {}, problem)));
}
