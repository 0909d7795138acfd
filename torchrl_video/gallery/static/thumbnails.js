/** Makes a still of each clip in view. Stills scroll smoothly where video elements do not. */
class Thumbnails {
  static #AT_ONCE = 3;
  static #KEPT = 400;
  static #HEIGHT = 216;
  #stills = new Map(); // The oldest first. A clip that does not decode has null.
  #loading = new Set();
  #wanted = [];
  #onReady;

  constructor(onReady) {
    this.#onReady = onReady;
  }

  get(clip) {
    return this.#stills.get(clip);
  }

  /** Replaces all earlier wishes. */
  want(clips) {
    this.#wanted = clips.filter(isViewable);
    this.#work();
  }

  #work() {
    while (this.#loading.size < Thumbnails.#AT_ONCE && this.#wanted.length) {
      const clip = this.#wanted.shift();
      if (!this.#stills.has(clip) && !this.#loading.has(clip)) this.#load(clip);
    }
  }

  async #load(clip) {
    this.#loading.add(clip);
    const media = clip.kind === "gif" ? new Image() : make("video", { muted: true, preload: "metadata" });
    const loaded = await new Promise((resolve) => {
      media.onerror = () => resolve(false);
      media.onload = media.onseeked = () => resolve(true);
      media.onloadedmetadata = () => (media.currentTime = Math.min(media.duration / 2, 2));
      media.src = clip.url;
    });
    this.#stills.set(clip, loaded ? this.#still(media) : null);
    if (this.#stills.size > Thumbnails.#KEPT) this.#stills.delete(this.#stills.keys().next().value);
    release(media);
    this.#loading.delete(clip);
    this.#onReady(clip);
    this.#work();
  }

  #still(media) {
    const [width, height] = naturalSize(media);
    if (!width) return null;
    const zoom = Math.min(1, Thumbnails.#HEIGHT / height, (2 * Thumbnails.#HEIGHT) / width);
    const canvas = make("canvas", { width: Math.ceil(width * zoom), height: Math.ceil(height * zoom) });
    const pen = Object.assign(canvas.getContext("2d"), { imageSmoothingQuality: "medium" });
    pen.drawImage(media, 0, 0, canvas.width, canvas.height);
    canvas.classList.toggle("sharp", height <= 96);
    return canvas;
  }
}

const naturalSize = (media) => [media.videoWidth ?? media.naturalWidth, media.videoHeight ?? media.naturalHeight];

/** Frees a decoder now, since a browser allows only so many. */
function release(media) {
  media.onerror = null;
  media.removeAttribute("src");
  media.load?.();
}
