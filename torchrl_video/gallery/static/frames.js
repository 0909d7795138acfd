// Takes single frames from videos. On a busy machine, a seek alone does not do that in Chromium.

import { make } from "#dom.js";

// How long a finished seek waits for word of its frame. None comes in a hidden tab, or from a file
// whose frames are not at the times that its frame rate implies.
const PATIENCE_MS = 2000;
const POLL_MS = 10;

/** The middle of a frame, where no rounding can show its neighbour. */
export const timeOfFrame = (frame, fps) => (frame + 0.5) / fps;

export const naturalSize = (media) => [
  media.videoWidth ?? media.naturalWidth,
  media.videoHeight ?? media.naturalHeight,
];

/** Resolves to the element once it holds a frame, or to null. `place` can name a frame and an fps. */
export function loadStill(url, isImage, place = null) {
  const media = isImage ? new Image() : make("video", { muted: true, preload: "metadata" });
  return new Promise((resolve) => {
    media.onerror = () => resolve(null);
    media.onload = () => resolve(media);
    if (!isImage) seekOnceLoaded(media, place).then(() => resolve(media));
    media.src = url;
  });
}

/** The frame can come after "seeked", and until then the video is blank or holds another. */
async function seekOnceLoaded(video, place) {
  // Listening for frames slows the whole page a little, so it is only done where one is named.
  const hasArrived = place ? watchFor(video, place) : () => holdsAnyFrame(video);
  await new Promise((resolve) => (video.onloadedmetadata = resolve));
  video.currentTime = place ? timeOfFrame(place.frame, place.fps) : Math.min(video.duration / 2, 2);
  await new Promise((resolve) => (video.onseeked = resolve));
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await hasArrived()) && performance.now() < deadline)
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

/** Returns a function that tells whether the video holds this frame. */
function watchFor(video, { frame, fps }) {
  let held = null;
  // Chromium tells the time of the frame's start, and Firefox that of the seek, its middle.
  onEachFrame(video, (time) => (held = Math.floor(time * fps + 0.25)));
  return () => held === frame;
}

async function holdsAnyFrame(video) {
  const bitmap = await createImageBitmap(video).catch(() => null);
  bitmap?.close();
  return bitmap !== null;
}

/**
 * Chromium drops a frame that comes before the last one is on screen, so a paused video can keep an
 * old picture. It makes up for that only if something listens for the video's frames.
 */
export function keepPictureCurrent(video) {
  onEachFrame(video, () => {});
}

function onEachFrame(video, callback) {
  video.requestVideoFrameCallback?.((now, { mediaTime }) => {
    onEachFrame(video, callback); // First, so that no frame comes in between unnoticed.
    callback(mediaTime);
  });
}
