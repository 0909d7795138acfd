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
    if (!isImage)
      (place ? seekToFrame(media, place) : seekToAnyFrame(media)).then((isThere) =>
        resolve(isThere ? media : null),
      );
    media.src = url;
  });
}

/**
 * Resolves to the time of a loading video's first frame. Other programs' files can start after zero.
 * Firefox hides that. Chromium keeps their times, and moves a seek to zero to the first of them.
 */
export async function findStart(video) {
  await event(video, "loadedmetadata");
  video.currentTime = 0;
  if (video.seeking) await event(video, "seeked"); // A web host may allow no seeks.
  return video.currentTime;
}

const event = (video, name) =>
  new Promise((resolve) => video.addEventListener(name, resolve, { once: true }));

/** Chromium tells the time of a frame's start, and Firefox that of the seek, its middle. */
export const frameShown = (time, fps) => Math.floor(time * fps + 0.25);

/**
 * Resolves to false if the video went past the frame. In a fragmented mp4 with B-frames, Chromium
 * takes a seek to just before a keyframe for one to that keyframe.
 */
async function seekToFrame(video, { frame, fps }) {
  let held = NaN;
  onEachFrame(video, (time) => (held = time));
  const start = await findStart(video);
  await seek(video, start + timeOfFrame(frame, fps), () => frameShown(held - start, fps) === frame);
  return !(frameShown(held - start, fps) > frame);
}

/** Listening for frames slows the whole page a little, so this does without. */
async function seekToAnyFrame(video) {
  await event(video, "loadedmetadata");
  await seek(video, Math.min(video.duration / 2, 2), () => holdsAnyFrame(video));
  return true;
}

/** The frame can come after "seeked", and until then the video is blank or holds another. */
async function seek(video, time, hasArrived) {
  video.currentTime = time;
  await event(video, "seeked");
  const deadline = performance.now() + PATIENCE_MS;
  while (!(await hasArrived()) && performance.now() < deadline)
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
}

async function holdsAnyFrame(video) {
  const bitmap = await createImageBitmap(video).catch(() => null);
  bitmap?.close();
  return bitmap !== null;
}

/**
 * Chromium drops a frame that comes before the last one is on screen, so a paused video can keep an
 * old picture. It makes up for that only while something listens for the video's frames like this.
 */
export function onEachFrame(video, callback) {
  video.requestVideoFrameCallback?.((now, { mediaTime }) => {
    onEachFrame(video, callback); // First, so that no frame comes in between unnoticed.
    callback(mediaTime);
  });
}
