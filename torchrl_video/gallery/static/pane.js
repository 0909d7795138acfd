import { cameraChoice } from "#cameras.js";
import { dress, runName } from "#card.js";
import { badge, describe, infoFields, mark, verdict } from "#clips.js";
import { Curves } from "#curves.js";
import { make } from "#dom.js";
import { naturalSize, timeOfFrame } from "#frames.js";
import { findTrouble, missingRun, release } from "#media.js";
import { clamp } from "#numbers.js";
import { Playhead } from "#playhead.js";

const TROUBLES = {
  missing: (clip) => `The file ${clip.file} is missing.`,
  waiting: () => "This clip waits to be drawn. If its run has ended, use torchrl-video render.",
  runMissing: (clip) => missingRun(clip.run),
  offline: () => "The server cannot be reached. This plays as soon as it can.",
  curves: () => "This episode was stored without images.",
  tensor: () =>
    "This clip is stored as a tensor. Run torchrl-video convert on its run folder to play it here.",
  unplayable: (clip) =>
    `This browser cannot play ${clip.file}. The file may be gone, damaged or lossless; ` +
    "torchrl-video convert on its run folder adds a plain copy.",
};

/** One clip in the player: its picture, what is known about it, and its curves. */
export class Pane {
  media = null; // Only while there is one that can be shown.
  playhead = null; // Of the video.
  #stage = make("div", { className: "stage" });
  #offFrame = make("p", { className: "off-frame muted", hidden: true });
  #observer = new ResizeObserver(() => this.#sharpen());
  #failures = 0;
  #isClosed = false;
  #onChange;

  constructor(clip, { onChange, onSeek, onClose, onOpen, onCamera }) {
    [this.clip, this.#onChange] = [clip, onChange];
    const seek = {
      video: (frame) => onSeek(this.timeOf(frame)),
      curves: (frame) => this.curves.follow(frame),
    }[clip.kind];
    this.curves = clip.curves && seek ? new Curves(clip, seek) : null;
    this.closeButton = make(
      "button",
      { className: "corner", ariaLabel: "Close", onclick: onClose },
      "×",
    );
    this.openButton = make(
      "button",
      { className: "alone", title: "Play this clip alone", onclick: onOpen },
      "Open",
    );
    this.element = make(
      "figure",
      { className: "pane" },
      this.#stage,
      this.openButton,
      this.#caption(),
      cameraChoice(clip, onCamera),
      this.curves?.element,
    );
    this.#observer.observe(this.#stage);
    if (clip.kind in TROUBLES) this.#explain(clip.kind);
    else this.#load();
  }

  get video() {
    return this.clip.kind === "video" ? this.media : null;
  }

  /** The index knows these before the browser does. */
  get frames() {
    return this.clip.num_frames || Math.round(this.video?.duration * this.clip.fps) || 1;
  }

  get duration() {
    return this.frames / this.clip.fps;
  }

  frameAt(time) {
    return clamp(Math.floor(time * this.clip.fps + 1e-3), 0, this.frames - 1);
  }

  timeOf(frame) {
    return timeOfFrame(frame, this.clip.fps);
  }

  seek(time) {
    if (this.video) this.playhead.goTo(this.frameAt(time));
  }

  dress() {
    dress(this.element, this.clip);
  }

  close() {
    this.#isClosed = true;
    this.curves?.close();
    this.#observer.disconnect();
    if (this.media) release(this.media);
  }

  #load() {
    const media = (this.media =
      this.clip.kind === "video"
        ? make("video", { muted: true, playsInline: true, preload: "auto" })
        : make("img", { alt: "" }));
    media.onload = media.onloadeddata = () => this.#sharpen();
    media.onerror = () => this.#recover();
    // A browser that knows only the codec of the sound plays that, with no error.
    media.onloadedmetadata = () => media.videoWidth || this.#recover();
    media.src = this.clip.url;
    if (this.video) this.playhead = new Playhead(media, this.clip.fps, () => this.#checkFrame());
    this.#stage.replaceChildren(media, this.closeButton);
  }

  #checkFrame() {
    const frame = this.playhead?.wrongFrame ?? null;
    this.#offFrame.hidden = frame === null;
    if (frame !== null)
      this.#offFrame.textContent = `This is frame ${frame}: the browser cannot stop at the one chosen. See Commands.`;
  }

  async #recover() {
    release(this.media);
    this.media = this.playhead = null;
    this.#checkFrame();
    this.#onChange(this);
    const trouble = await findTrouble(this.clip, ++this.#failures, () => this.#explain("offline"));
    if (this.#isClosed) return;
    if (trouble) this.#explain(trouble);
    else this.#load();
    this.#onChange(this);
  }

  #sharpen() {
    const { media } = this;
    if (!media) return;
    const [width, height] = naturalSize(media);
    const zoom =
      Math.min(media.clientWidth / width, media.clientHeight / height) * devicePixelRatio;
    media.classList.toggle("sharp", zoom >= 1.5);
  }

  #explain(trouble) {
    if (trouble === "offline") this.#failures = 0;
    const message = make("p", { className: "message" }, TROUBLES[trouble](this.clip));
    this.#stage.replaceChildren(message, this.closeButton);
  }

  #caption() {
    const { clip } = this;
    const link = make(
      "a",
      { className: "line", href: clip.url, target: "_blank", title: clip.file, dir: "auto" },
      clip.tag,
    );
    const remarks = [
      clip.isFinished && !clip.complete && "The clip shows only a part of this episode.",
      clip.kind === "gif" && "A browser cannot pause or step a GIF.",
    ];
    const task = infoFields(clip).filter((field) => typeof clip[field] === "string");
    const brief = ["step", "return", clip.seed == null ? "env" : "seed", ...task.slice(0, 1)];
    const fields = ["step", "return", "length", "env", "rank", "worker", "episode", "seed"];
    return make(
      "figcaption",
      {},
      make(
        "div",
        { className: "heading" },
        runName(),
        link,
        badge(verdict(clip)),
        badge(clip.outcome),
        badge(mark(clip)),
      ),
      make("p", { className: "brief muted" }, describe(clip, brief)),
      make("p", { className: "facts muted" }, describe(clip, fields)),
      clip.info && make("p", { className: "info muted" }, describe(clip, infoFields(clip))),
      clip.caption && make("p", { className: "caption", dir: "auto" }, clip.caption),
      ...remarks.map((remark) => remark && make("p", { className: "remark muted" }, remark)),
      this.#offFrame,
    );
  }
}
