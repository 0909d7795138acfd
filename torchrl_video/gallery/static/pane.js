const TROUBLES = {
  missing: (clip) => `The file ${clip.file} is missing.`,
  tensor: () => "This clip is stored as a tensor. Run torchrl-video convert on its run folder to play it here.",
  unplayable: (clip) =>
    `This browser cannot play ${clip.file}. The file may be gone, damaged or lossless; ` +
    "torchrl-video convert on its run folder adds a plain copy.",
};

/** One clip in the player: its picture, what is known about it, and its reward curve. */
class Pane {
  video = null; // Only while there is one that can play.
  #stage = make("div", { className: "stage" });
  #observer = null;

  constructor(clip, { onChange, onSeek, onClose }) {
    this.clip = clip;
    this.curve = clip.rewards && clip.kind === "video" ? new Curve(clip, (frame) => onSeek(this.timeOf(frame))) : null;
    this.closeButton = make("button", { className: "corner", ariaLabel: "Close", onclick: onClose }, "×");
    this.element = make("figure", { className: "pane" }, this.#stage, this.#caption(), this.curve?.element);
    if (clip.kind in TROUBLES) this.#explain(clip.kind);
    else this.#load(onChange);
  }

  /** The index knows these before the browser does. */
  get frames() {
    return this.clip.num_frames || Math.round(this.video.duration * this.clip.fps) || 1;
  }

  get duration() {
    return this.frames / this.clip.fps;
  }

  frameAt(time) {
    return clamp(Math.floor(time * this.clip.fps + 1e-3), 0, this.frames - 1);
  }

  /** The middle of a frame, where no rounding can show its neighbour. */
  timeOf(frame) {
    return (frame + 0.5) / this.clip.fps;
  }

  close() {
    this.element.remove();
    this.curve?.close();
    this.#observer?.disconnect();
    if (this.video) release(this.video);
  }

  #load(onChange) {
    const isVideo = this.clip.kind === "video";
    const media = isVideo ? make("video", { muted: true, playsInline: true, preload: "auto" }) : make("img", { alt: "" });
    this.video = isVideo ? media : null;
    const sharpen = () => {
      const [width, height] = naturalSize(media);
      const zoom = Math.min(media.clientWidth / width, media.clientHeight / height) * devicePixelRatio;
      media.classList.toggle("sharp", zoom >= 1.5);
    };
    this.#observer = new ResizeObserver(sharpen);
    this.#observer.observe(media);
    media.onload = media.onloadeddata = () => (sharpen(), onChange());
    media.onerror = () => (this.#explain("unplayable"), onChange());
    media.src = this.clip.url;
    this.#stage.append(media, this.closeButton);
  }

  #explain(trouble) {
    this.video = null;
    this.#stage.replaceChildren(make("p", { className: "message" }, TROUBLES[trouble](this.clip)), this.closeButton);
  }

  #caption() {
    const { clip } = this;
    const link = make("a", { className: "line", href: clip.url, target: "_blank", title: clip.file, dir: "auto" }, clip.name);
    const outcome = clip.outcome && make("span", { className: `badge ${clip.outcome}` }, clip.outcome);
    const facts = describe(clip, ["step", "return", "length", "env", "worker", "episode"]);
    return make(
      "figcaption",
      {},
      make("div", { className: "heading" }, link, outcome),
      make("p", { className: "facts line muted", title: facts }, facts),
      clip.caption == null ? null : make("p", { className: "caption", dir: "auto" }, clip.caption),
      clip.kind === "gif" ? make("p", { className: "muted" }, "A browser cannot pause or step a GIF.") : null,
    );
  }
}
