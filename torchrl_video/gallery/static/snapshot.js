// Saves the frames on screen as one PNG, at their own size.

import { fileName } from "#clips.js";
import { make, tell } from "#dom.js";
import { loadStill, naturalSize } from "#frames.js";
import { release } from "#media.js";
import { Playhead } from "#playhead.js";

const GAP = 4;
const END_BYTES = 8192; // As in page.py.
const granted = new Map(); // By clip: the URL of its file, once the reader has chosen that.

const pathOf = ({ run, file, copy }) => copy ?? (run.key === "." ? file : `${run.key}/${file}`);

/** Saves all that is on screen, or nothing. `pause` stops the player, and returns what it shows. */
export async function saveFrame(pause) {
  const panes = pause();
  const lacking = panes.find(({ frame }) => frame === null);
  if (lacking) {
    const why = lacking.media ? "is a GIF, whose frames a page cannot read" : "shows no picture";
    return tell(`${pathOf(lacking.clip)} ${why}, so nothing was saved. See Commands.`);
  }
  const locked = location.protocol === "file:" && panes.find(({ clip }) => !granted.has(clip));
  if (locked) return askFor(locked.clip, () => saveFrame(pause));
  const pictures = await Promise.all(panes.map(loadFrame));
  if (!pictures.every(Boolean)) {
    pictures.filter(Boolean).forEach(release);
    return tell("That frame could not be loaded, so nothing was saved. See Commands.");
  }
  const [{ clip }] = panes;
  const frame = Math.max(...panes.map((pane) => pane.frame));
  const name = `${panes.length > 1 ? "clips" : fileName(clip).replace(/\.\w+$/, "")}_frame${frame}.png`;
  const href = URL.createObjectURL(
    await new Promise((resolve) => inARow(pictures).toBlob(resolve)),
  );
  make("a", { href, download: name }).click();
  tell(`Saved as ${name}.`);
}

function loadFrame({ clip, frame }) {
  return loadStill(granted.get(clip) ?? clip.url, false, async (video) => {
    video.preload = "auto";
    if (await new Playhead(video, clip.fps).reach(frame)) return video;
    release(video);
    return null;
  });
}

function inARow(pictures) {
  const sizes = pictures.map(naturalSize);
  const canvas = make("canvas", {
    width: sizes.reduce((sum, [width]) => sum + width + GAP, -GAP),
    height: Math.max(...sizes.map(([, height]) => height)),
  });
  let left = 0;
  pictures.forEach((picture, place) => {
    canvas.getContext("2d").drawImage(picture, left, 0);
    left += sizes[place][0] + GAP;
    release(picture);
  });
  return canvas;
}

/** Runs name their files alike, so one is known by its size and the CRC-32 of its two ends. */
async function fingerprint(file) {
  const ends = new Blob([file.slice(0, END_BYTES), file.slice(-END_BYTES)]);
  let crc = -1;
  for (const byte of new Uint8Array(await ends.arrayBuffer())) {
    crc ^= byte;
    for (let bit = 0; bit < 8; bit++) crc = (crc >>> 1) ^ (crc & 1 ? 0xedb88320 : 0);
  }
  return `${file.size}-${~crc >>> 0}`;
}

/** A page on disk may play a file, but may read its pixels only once the reader has chosen it. */
function askFor(clip, onGranted) {
  if (!clip.fingerprint) return tell("This page cannot check that file. See Commands.");
  const input = make("input", { type: "file" });
  input.onchange = async () => {
    const [file] = input.files;
    input.value = "";
    if (!file || (await fingerprint(file)) !== clip.fingerprint)
      return tell(`That was not ${pathOf(clip)}, so nothing was saved. `, choose);
    granted.set(clip, URL.createObjectURL(file));
    onGranted();
  };
  const choose = make(
    "button",
    { type: "button", onclick: () => input.click() },
    `Choose ${pathOf(clip)}`,
  );
  tell("A page on disk may read only a video that you choose. ", choose, " Or see Commands.");
}
