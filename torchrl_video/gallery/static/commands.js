// The commands that make a figure of what is on screen.

import { byId, make, tell } from "#dom.js";
import { library } from "#library.js";
import { conditions } from "#query.js";

const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
const command = (...words) => ["torchrl-video", ...words.map(String).map(quoted)].join(" ");

/** A page on a web host knows only where a run lies beside it. */
function folderOf(run) {
  if (library.server) return run.folder;
  if (location.protocol !== "file:") return `./${run.place}`;
  const url = new URL(
    run.place.toWellFormed().split("/").map(encodeURIComponent).join("/"),
    location.href,
  );
  return decodeURIComponent(url.pathname).replace(/^\/(?=[A-Z]:)|\/$/g, "");
}

/** Clips of different rates share no frame number, but a time at which all show their frames. */
function momentOf(paused) {
  if (paused.every(({ clip }) => clip.fps === paused[0].clip.fps))
    return Math.max(...paused.map(({ frame }) => frame));
  const start = Math.max(...paused.map(({ clip, frame }) => frame / clip.fps));
  const ends = paused.map(({ clip, frame }) => (frame + 1) / clip.fps);
  const end = Math.min(...ends.filter((time) => time > start + 1e-9)); // The others have ended.
  return `${Number(((start + end) / 2).toFixed(6))}s`;
}

function commandsFor(onScreen) {
  const files = onScreen.map(({ clip }) => `${folderOf(clip.run)}/${clip.file}`);
  const paused = onScreen.filter(({ frame }) => frame !== null);
  const runs = [...new Set(onScreen.map(({ clip }) => folderOf(clip.run)))];
  const seconds = Math.ceil(Math.max(1, ...onScreen.map(({ clip }) => clip.num_frames / clip.fps)));
  const steps = new Set(onScreen.map(({ clip }) => clip.step ?? clip.episode)).size;
  const choice = [
    `--tag=${onScreen[0].clip.tag}`,
    ...conditions().map((condition) => `--where=${condition}`),
    ...(runs.length === 1 && steps > 1 ? ["--clips", steps] : []), // As many as are compared.
  ];
  return [
    paused.length > 0 && [
      "This frame",
      command("strip", ...files, "--at", momentOf(paused), "--no-labels", "-o", "frame.png"),
    ],
    ["Frames from first to last", command("strip", ...files, "-o", "strip.png")],
    files.length > 1
      ? ["A film, side by side", command("reel", ...files, "--seconds", seconds, "-o", "reel.mp4")]
      : ["A GIF", command("convert", ...files, "-o", "clip.gif")],
    ["A film of the training", command("reel", ...runs, ...choice, "-o", "training.mp4")],
  ].filter(Boolean);
}

async function copy(button, text) {
  try {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(button.parentElement.nextElementSibling);
    tell("This browser does not let the page copy. The command is selected, so copy it by hand.");
  }
}

const copyButton = (text) =>
  make(
    "button",
    {
      type: "button",
      onclick: ({ target }) => copy(target, text),
      onblur: ({ target }) => (target.textContent = "Copy"),
    },
    "Copy",
  );

export function showCommands(onScreen) {
  if (byId("commands").hidden || !onScreen.length) return;
  const rows = commandsFor(onScreen).flatMap(([title, text]) => [
    make("dt", {}, title, copyButton(text)),
    make("dd", {}, text),
  ]);
  byId("commands").replaceChildren(...rows);
}
