import { isViewable } from "#clips.js";
import { make } from "#dom.js";
import { loadStill, naturalSize } from "#frames.js";
import { findTrouble, release } from "#media.js";

const AT_ONCE = 3;
const KEPT = 400;
const HEIGHT = 216;
const TROUBLES = {
  missing: "file is missing",
  waiting: "waiting to be drawn",
  runMissing: "run is missing",
  curves: "no images",
  tensor: "not a video yet",
  unplayable: "cannot be played",
};

/** Makes a still of each clip in view. Stills scroll smoothly where video elements do not. */
export class Thumbnails {
  #stills = new Map(); // The oldest first.
  #loading = new Set();
  #wanted = [];
  #onReady;

  constructor(onReady) {
    this.#onReady = onReady;
  }

  /** A canvas, or some words in its place, or undefined for now. */
  get(clip) {
    return TROUBLES[clip.kind] ?? this.#stills.get(clip);
  }

  /** Replaces all earlier wishes. */
  want(clips) {
    this.#wanted = clips.filter(isViewable);
    this.#work();
  }

  #work() {
    while (this.#loading.size < AT_ONCE && this.#wanted.length) {
      const clip = this.#wanted.shift();
      if (!this.#stills.has(clip) && !this.#loading.has(clip)) this.#load(clip);
    }
  }

  async #load(clip) {
    this.#loading.add(clip);
    let still;
    for (let attempt = 1; !still; attempt++) {
      const media = await loadStill(clip.url, clip.kind === "gif");
      still = media ? drawStill(media) : TROUBLES[await findTrouble(clip, attempt)];
    }
    this.#stills.set(clip, still);
    if (this.#stills.size > KEPT) this.#stills.delete(this.#stills.keys().next().value);
    this.#loading.delete(clip);
    this.#onReady(clip);
    this.#work();
  }
}

function drawStill(media) {
  const [width, height] = naturalSize(media);
  const zoom = Math.min(1, HEIGHT / height, (2 * HEIGHT) / width);
  const canvas = make("canvas", {
    width: Math.ceil(width * zoom),
    height: Math.ceil(height * zoom),
  });
  const pen = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "medium" });
  pen.drawImage(media, 0, 0, canvas.width, canvas.height);
  canvas.classList.toggle("sharp", height <= 96);
  release(media);
  return width ? canvas : TROUBLES.unplayable;
}
