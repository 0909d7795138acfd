import { dress, runName } from "#card.js";
import { badge, describe, infoFields, verdict } from "#clips.js";
import { Curves } from "#curves.js";
import { make } from "#dom.js";
import { findStart, frameShown, naturalSize, onEachFrame, timeOfFrame } from "#frames.js";
import { findTrouble, missingRun, release } from "#media.js";
import { clamp } from "#numbers.js";

const TROUBLES = {
  missing: (clip) => `The file ${clip.file} is missing.`,
  runMissing: (clip) => missingRun(clip.run),
  offline: () => "The server cannot be reached. This plays as soon as it can.",
  tensor: () =>
    "This clip is stored as a tensor. Run torchrl-video convert on its run folder to play it here.",
  unplayable: (clip) =>
    `This browser cannot play ${clip.file}. The file may be gone, damaged or lossless; ` +
    "torchrl-video convert on its run folder adds a plain copy.",
};

/** One clip in the player: its picture, what is known about it, and its curves. */
export class Pane {
  media = null; // Only while there is one that can be shown.
  #stage = make("div", { className: "stage" });
  #offFrame = make("p", { className: "off-frame muted", hidden: true });
  #observer = new ResizeObserver(() => this.#sharpen());
  #start = null; // The time of the first frame in the video, once that is known.
  #wantedTime = 0;
  #failures = 0;
  #isClosed = false;
  #onChange;

  constructor(clip, { onChange, onSeek, onClose }) {
    [this.clip, this.#onChange] = [clip, onChange];
    const hasCurves = clip.curves && clip.kind === "video";
    this.curves = hasCurves ? new Curves(clip, (frame) => onSeek(this.timeOf(frame))) : null;
    this.closeButton = make(
      "button",
      { className: "corner", ariaLabel: "Close", onclick: onClose },
      "×",
    );
    this.element = make(
      "figure",
      { className: "pane" },
      this.#stage,
      this.#caption(),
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

  /** In seconds from the first frame. */
  get time() {
    return this.#start === null ? this.#wantedTime : this.video.currentTime - this.#start;
  }

  set time(time) {
    this.#wantedTime = time;
    if (this.#start !== null) this.video.currentTime = this.#start + time;
  }

  get isReady() {
    const { video } = this;
    return this.#start !== null && (video.ended || (!video.seeking && video.readyState >= 2));
  }

  frameAt(time) {
    return clamp(Math.floor(time * this.clip.fps + 1e-3), 0, this.frames - 1);
  }

  timeOf(frame) {
    return timeOfFrame(frame, this.clip.fps);
  }

  seek(time) {
    if (this.video) this.time = this.timeOf(this.frameAt(time));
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
    if (this.video) this.#prepare(media);
    media.src = this.clip.url;
    this.#stage.replaceChildren(media, this.closeButton);
  }

  async #prepare(video) {
    let held = NaN;
    onEachFrame(video, (time) => this.#checkFrame((held = time)));
    video.onseeked = () => this.#checkFrame(held); // The frame can come before this or after.
    const start = await findStart(video);
    if (video !== this.video) return;
    this.#start = start;
    this.time = this.#wantedTime;
  }

  /** Only in a file that starts after zero can a seek go past its frame: see `seekToFrame`. */
  #checkFrame(time) {
    if (!this.#start) return;
    const shown = frameShown(time - this.#start, this.clip.fps);
    const { paused, seeking } = this.video;
    this.#offFrame.hidden = !(paused && !seeking && shown > this.frameAt(this.#wantedTime));
    this.#offFrame.textContent = `This is frame ${shown}: the browser cannot stop at the one chosen. See Commands.`;
  }

  async #recover() {
    this.media = this.#start = null;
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
    const fields = ["step", "return", "length", "env", "rank", "worker", "episode"];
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
      ),
      make("p", { className: "brief muted" }, describe(clip, ["step", "return", "env"])),
      make("p", { className: "facts muted" }, describe(clip, fields)),
      clip.info && make("p", { className: "info muted" }, describe(clip, infoFields(clip))),
      clip.caption && make("p", { className: "caption", dir: "auto" }, clip.caption),
      ...remarks.map((remark) => remark && make("p", { className: "remark muted" }, remark)),
      this.#offFrame,
    );
  }
}
