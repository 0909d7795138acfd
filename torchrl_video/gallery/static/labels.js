// Labels the clip in the player. What is shown comes back from the server, so it is on disk.

import { byId, tell } from "#dom.js";
import { library } from "#library.js";
import { pollNow } from "#updates.js";

const BUTTONS = { good: ["success", true], bad: ["success", false], discard: ["discard", true] };
const TIMEOUT_MS = 30000;

const task = byId("task");
let chosen = [];
let typedFor = null; // The clip whose task is being edited.
let asked = null; // What a clip's labels will be, until the server tells of them.
let sent = Promise.resolve(); // Labels are written in the order in which they were given.

const isSet = (clip, [name, value]) => clip.labels?.[name] === value;

export const labelKeys = {
  g: (isShifted, isHeld) => isHeld || toggle(BUTTONS.good),
  b: (isShifted, isHeld) => isHeld || toggle(BUTTONS.bad),
  x: (isShifted, isHeld) => isHeld || toggle(BUTTONS.discard),
  t: () => {
    if (!subject()) return;
    task.focus();
    task.select();
  },
};

export function showLabels(clips) {
  chosen = clips;
  byId("labels").hidden = !library.server || clips.length !== 1;
  if (clips.length !== 1) return;
  for (const [id, label] of Object.entries(BUTTONS)) byId(id).ariaPressed = isSet(clips[0], label);
  if (!typedFor) task.value = clips[0].info?.task ?? "";
}

function subject() {
  if (!library.server) return tell("To label clips, open the gallery with --serve.");
  return chosen.length === 1 ? chosen[0] : tell("To label a clip, play it alone.");
}

function toggle([name, value]) {
  const clip = subject();
  if (!clip) return;
  const isAhead = asked?.clip === clip && asked.before === clip.labels;
  const labels = isAhead ? asked.labels : clip.labels;
  const fields = { [name]: isSet({ labels }, [name, value]) ? null : value };
  asked = { clip, before: clip.labels, labels: { ...labels, ...fields } };
  send(clip, fields);
}

function send(clip, fields) {
  const body = JSON.stringify({ run: clip.run.folder, clip: clip.subject, fields });
  sent = sent.then(async () => {
    const trouble = await fetch("labels", {
      method: "POST",
      body,
      signal: AbortSignal.timeout(TIMEOUT_MS),
    })
      .then((reply) => (reply.status === 403 ? "Open the address anew." : reply.text()))
      .catch(() => "The server has not answered.");
    if (!trouble) return pollNow();
    asked = null;
    tell(`The label of ${clip.file} was not saved. ${trouble}`);
    byId("note").scrollIntoView({ block: "nearest" });
    showLabels(chosen);
  });
}

for (const [id, label] of Object.entries(BUTTONS)) byId(id).onclick = () => toggle(label);
task.oninput = () => (typedFor ??= chosen[0]);
task.onblur = () => {
  if (typedFor) send(typedFor, { task: task.value.trim() || null });
  else showLabels(chosen);
  typedFor = null;
};
task.onkeydown = ({ key, isComposing }) => {
  if (key === "Escape") typedFor = null;
  if (!isComposing && (key === "Enter" || key === "Escape")) task.blur();
};
