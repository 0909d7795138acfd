// The view is kept in the address, after its "#". All that is on screen is read from here.

const WRITE_EVERY_MS = 150; // Browsers limit how often a page may change its address.
const OURS = "written";

export let view = new URLSearchParams(location.hash.slice(1));
let lastEdit = null;
let writtenAt = -Infinity;
let timer = null;

/** Changes the view, so that Back undoes it. Changes in a row with one `edit` are undone as one. */
export function navigate(values, edit = null) {
  if (edit !== null && edit === lastEdit) return amend(values);
  if (timer !== null) write();
  lastEdit = edit;
  if (assign(values)) history.pushState(OURS, "", address());
}

/** Changes the view without a step in the history. */
export function amend(values) {
  if (!assign(values) || timer !== null) return;
  const wait = writtenAt + WRITE_EVERY_MS - performance.now();
  if (wait > 0) timer = setTimeout(write, wait);
  else write();
}

/** Whether the address has come from outside, and not from Back or Reload. */
export const isPasted = () => history.state !== OURS;

/** Calls back after Back, Forward, or an address that was typed over this one. */
export function onTravel(callback) {
  addEventListener("popstate", () => {
    clearTimeout(timer);
    timer = lastEdit = null;
    view = new URLSearchParams(location.hash.slice(1));
    callback();
  });
}

/** A value is text, a list, or empty to leave its name out. Returns whether anything changed. */
function assign(values) {
  const before = String(view);
  for (const [name, value] of Object.entries(values)) {
    view.delete(name);
    for (const item of [value].flat()) if (item != null && item !== "") view.append(name, item);
  }
  view.sort();
  return String(view) !== before;
}

const address = () => `#${String(view).replaceAll("%2F", "/")}`;

function write() {
  clearTimeout(timer);
  timer = null;
  writtenAt = performance.now();
  history.replaceState(OURS, "", address());
}

addEventListener("beforeunload", () => timer !== null && write());
