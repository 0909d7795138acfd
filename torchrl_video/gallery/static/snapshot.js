// Saves the frames on screen as one PNG, at their own size.

import { fileName } from "#clips.js";
import { make, tell } from "#dom.js";
import { loadStill, naturalSize } from "#frames.js";
import { release } from "#media.js";
import { Playhead } from "#playhead.js";

const GAP = 4;
const granted = new Map(); // By clip: the URL of its file, once the reader has chosen that.

export async function saveFrame(onScreen) {
  const panes = onScreen.filter(({ media }) => media);
  if (!panes.length) return tell("There is no picture to save.");
  const locked = location.protocol === "file:" && panes.find(({ clip }) => !granted.has(clip));
  if (locked) return askFor(locked.clip, () => saveFrame(onScreen));
  const pictures = await Promise.all(panes.map(loadFrame));
  if (!pictures.every(Boolean)) {
    pictures.filter(Boolean).forEach(release);
    return tell("That frame could not be loaded, so nothing was saved. See Commands.");
  }
  const [{ clip, frame }] = panes;
  const name = `${panes.length > 1 ? "clips" : fileName(clip).replace(/\.\w+$/, "")}_frame${frame ?? 0}.png`;
  const href = URL.createObjectURL(
    await new Promise((resolve) => inARow(pictures).toBlob(resolve)),
  );
  make("a", { href, download: name }).click();
  tell(`Saved as ${name}.`);
}

function loadFrame({ clip, frame }) {
  return loadStill(granted.get(clip) ?? clip.url, clip.kind === "gif", async (video) => {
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

/** A page on disk may play a file, but may read its pixels only once the reader has chosen it. */
function askFor(clip, onGranted) {
  const input = make("input", { type: "file" });
  input.onchange = () => {
    const [file] = input.files;
    if (file?.name !== fileName(clip))
      return tell(`That was not ${fileName(clip)}, so nothing was saved.`);
    granted.set(clip, URL.createObjectURL(file));
    onGranted();
  };
  const choose = make(
    "button",
    { type: "button", onclick: () => input.click() },
    `Choose ${clip.key}`,
  );
  tell("A page on disk may read only a video that you choose. ", choose, " Or see Commands.");
}
