// The commands that make a figure of what is on screen.

import { byId, make } from "#dom.js";
import { timeOfFrame } from "#frames.js";
import { library } from "#library.js";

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

function commandsFor(onScreen) {
  const files = onScreen.map(({ clip }) => `${folderOf(clip.run)}/${clip.file}`);
  const frames = onScreen.map(({ frame }) => frame).filter((frame) => frame !== null);
  const frame = Math.max(...frames);
  const runs = [...new Set(onScreen.map(({ clip }) => folderOf(clip.run)))];
  const seconds = Math.ceil(Math.max(1, ...onScreen.map(({ clip }) => clip.num_frames / clip.fps)));
  // Clips of different rates share a time, and no frame number.
  const fastest = Math.max(...onScreen.map(({ clip }) => clip.fps));
  const hasOneRate = onScreen.every(({ clip }) => clip.fps === fastest);
  const moment = hasOneRate ? frame : `${timeOfFrame(frame, fastest).toFixed(4)}s`;
  return [
    frames.length > 0 && [
      "This frame",
      command("strip", ...files, "--at", moment, "--no-labels", "-o", "frame.png"),
    ],
    ["Frames from first to last", command("strip", ...files, "-o", "strip.png")],
    files.length > 1
      ? ["A film, side by side", command("reel", ...files, "--seconds", seconds, "-o", "reel.mp4")]
      : ["A GIF", command("convert", ...files, "-o", "clip.gif")],
    [
      "A film of the training",
      command("reel", ...runs, `--tag=${onScreen[0].clip.tag}`, "-o", "training.mp4"),
    ],
  ].filter(Boolean);
}

export function showCommands(onScreen) {
  if (byId("commands").hidden || !onScreen.length) return;
  const rows = commandsFor(onScreen).flatMap(([title, text]) => [
    make("dt", {}, title),
    make("dd", {}, text),
  ]);
  byId("commands").replaceChildren(...rows);
}
