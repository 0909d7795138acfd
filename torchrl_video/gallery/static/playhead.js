// Takes a video to a frame, and knows where it really is. A seek alone ensures neither.

import { nextEvent, timeOfFrame, waitUntil } from "#frames.js";

/** A video's place, counted from its first frame: other programs' files can start after zero. */
export class Playhead {
  #video;
  #fps;
  #start = null; // The time of the first frame, once that is known.
  #held = NaN; // The time of the frame that the video holds.
  #wanted = 0;
  #chosen = null; // The frame at which it should stand, until it plays on.
  #end = 0; // How far the browser could seek at the last seek.
  #opened;

  /** The video must have its `src`. `onChange` is called when `wrongFrame` may have changed. */
  constructor(video, fps, onChange = () => {}) {
    [this.#video, this.#fps] = [video, fps];
    onEachFrame(video, (time) => {
      this.#held = time;
      onChange();
    });
    video.onplay = () => {
      if (!video.paused) this.#chosen = null;
      onChange();
    };
    video.onseeked = video.ondurationchange = () => {
      this.#seekFurther();
      onChange();
    };
    this.#opened = this.#open();
  }

  get time() {
    return this.#start === null ? this.#wanted : this.#video.currentTime - this.#start;
  }

  set time(time) {
    [this.#wanted, this.#chosen] = [time, null];
    this.#seek();
  }

  get isReady() {
    const { ended, seeking, readyState } = this.#video;
    return this.#start !== null && (ended || (!seeking && readyState >= 2));
  }

  /**
   * The frame at which the browser stopped in place of the chosen one, or null. Chromium can go on
   * to the next keyframe in an mp4 with B-frames that starts after zero. An earlier frame is wrong
   * only if the seek fell short, since a file whose rate varies holds a frame for longer.
   */
  get wrongFrame() {
    if (this.#chosen === null || !this.isReady) return null;
    const frame = this.#frame;
    return frame > this.#chosen || (frame < this.#chosen && this.#isShort) ? frame : null;
  }

  goTo(frame) {
    this.time = timeOfFrame(frame, this.#fps);
    this.#chosen = frame;
  }

  /** Resolves to whether the video got there. */
  async reach(frame) {
    this.goTo(frame);
    await this.#opened;
    while (this.#video.seeking) await nextEvent(this.#video, "seeked");
    await waitUntil(() => this.isReady && this.#frame === frame); // It can come after "seeked".
    return this.isReady && this.wrongFrame === null;
  }

  /** Chromium tells the time of a frame's start, and Firefox that of the seek, its middle. */
  get #frame() {
    return Math.floor((this.#held - this.#start) * this.#fps + 0.25);
  }

  get #isShort() {
    return this.time < this.#wanted - 0.5 / this.#fps;
  }

  async #open() {
    await nextEvent(this.#video, "loadeddata");
    if (!seekableEnd(this.#video) && this.#video.src.startsWith("http"))
      await download(this.#video);
    if (this.#video.requestVideoFrameCallback) await waitUntil(() => !Number.isNaN(this.#held));
    this.#start = this.#held || 0;
    this.#seek();
  }

  #seek() {
    if (this.#start === null) return;
    [this.#held, this.#end] = [NaN, seekableEnd(this.#video)];
    this.#video.currentTime = this.#start + this.#wanted;
  }

  /** Chromium takes an mp4 that starts late to end early, until a seek has brought it there. */
  #seekFurther() {
    const video = this.#video;
    if (this.#chosen === null || video.seeking || !this.#isShort) return;
    if (seekableEnd(video) > this.#end) this.#seek();
  }
}

const seekableEnd = ({ seekable }) => (seekable.length ? seekable.end(seekable.length - 1) : 0);

/** Chromium can seek only if the host serves parts of files, which `python -m http.server` does not. */
async function download(video) {
  const loading = fetch(video.src).then((reply) => reply.blob());
  const file = await loading.catch(() => null);
  if (!file || !video.src) return; // It may have been released meanwhile.
  const url = (video.src = URL.createObjectURL(file));
  await nextEvent(video, "loadeddata");
  nextEvent(video, "emptied").then(() => URL.revokeObjectURL(url));
}

/**
 * Chromium drops a frame that comes before the last one is on screen, so a paused video can keep an
 * old picture. It makes up for that only while something listens for the video's frames like this.
 */
function onEachFrame(video, callback) {
  video.requestVideoFrameCallback?.((now, { mediaTime }) => {
    onEachFrame(video, callback); // First, so that no frame comes in between unnoticed.
    callback(mediaTime);
  });
}
