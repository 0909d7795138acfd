// Takes single frames from videos. On a busy machine, a seek alone does not do that in Chromium.

import { make } from "#dom.js";

// How long to wait for word of a frame. None comes in a hidden tab, or from a file whose frames are
// not at the times that its frame rate implies.
const PATIENCE_MS = 2000;
const POLL_MS = 10;

/** The middle of a frame, where no rounding can show its neighbour. */
export const timeOfFrame = (frame, fps) => (frame + 0.5) / fps;

export const naturalSize = (media) => [
  media.videoWidth ?? media.naturalWidth,
  media.videoHeight ?? media.naturalHeight,
];

export const nextEvent = (video, name) =>
  new Promise((resolve) => video.addEventListener(name, resolve, { once: true }));

export async function waitUntil(hasArrived) {
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await hasArrived()) && performance.now() < deadline)
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

/** Resolves to the element once it holds a frame, or to null. `seek` takes a video to that frame. */
export function loadStill(url, isImage, seek = seekToAnyFrame) {
  const media = isImage ? new Image() : make("video", { muted: true, preload: "metadata" });
  media.src = url;
  return new Promise((resolve) => {
    media.onerror = () => resolve(null);
    media.onload = () => resolve(media);
    if (!isImage) seek(media).then(resolve);
  });
}

/** Listening for frames slows the whole page a little, so this does without a `Playhead`. */
async function seekToAnyFrame(video) {
  await nextEvent(video, "loadedmetadata");
  video.currentTime = Math.min(video.duration / 2, 2);
  await nextEvent(video, "seeked");
  await waitUntil(() => holdsAnyFrame(video)); // The frame can come after "seeked".
  return video;
}

async function holdsAnyFrame(video) {
  const bitmap = await createImageBitmap(video).catch(() => null);
  bitmap?.close();
  return bitmap !== null;
}
