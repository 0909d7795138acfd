import { amend, view } from "#address.js";
import { byId, setChildren, setText } from "#dom.js";
import { timeOfFrame } from "#frames.js";
import { clamp } from "#numbers.js";
import { Pane } from "#pane.js";

export const MAX_PANES = 24;
const WITH_DETAILS = 4; // More panes than this are small, and have no curves.
const DRIFT = 0.25; // Seconds. Below this a follower changes its pace, which unlike a seek is smooth.

/** Plays clips side by side. The longest one leads, and the others keep to its time. */
export class Player {
  #panes = [];
  #isPlaying = false;
  #isTicking = false;
  #pausedAt = 0;
  #speed = byId("speed");
  #scrubber = byId("scrubber");
  #onClose;
  #onOpen;
  #onPlace;
  #onCamera;

  constructor({ onClose, onOpen, onPlace, onCamera }) {
    this.#onOpen = onOpen;
    [this.#onClose, this.#onPlace, this.#onCamera] = [onClose, onPlace, onCamera];
    byId("play").onclick = () => this.toggle();
    byId("back").onclick = () => this.step(-1);
    byId("forward").onclick = () => this.step(1);
    byId("panes").onclick = ({ target }) => target instanceof HTMLVideoElement && this.toggle();
    this.#scrubber.oninput = () => this.goTo(this.#scrubber.valueAsNumber);
    this.#speed.oninput = () => this.changeSpeed(0);
  }

  /** For each pane, its clip, its picture, and the frame at which it is paused, or null. */
  get onScreen() {
    return this.#panes.map((pane) => ({
      clip: pane.clip,
      media: pane.media,
      frame: this.#isPlaying || !pane.video ? null : pane.frameAt(this.#pausedAt),
    }));
  }

  /** Playback goes on where it is, or stays paused. */
  show(clips) {
    const { time } = this.#place();
    const kept = new Map(this.#panes.map((pane) => [pane.clip, pane]));
    for (const pane of this.#panes) if (!clips.includes(pane.clip)) pane.close();
    this.#panes = clips.map((clip) => kept.get(clip) ?? this.#makePane(clip));
    const columns = clips.length === 3 ? 3 : Math.ceil(Math.sqrt(clips.length));
    const charts = Math.max(0, ...clips.map((clip) => clip.curves?.layout.length ?? 0));
    const element = byId("panes");
    element.style.cssText = `--columns:${columns};--rows:${Math.ceil(clips.length / columns)};--charts:${charts}`;
    element.classList.toggle("small", clips.length > WITH_DETAILS);
    setChildren(
      element,
      this.#panes.map((pane) => pane.element),
    );
    for (const pane of this.#panes) {
      pane.closeButton.hidden = pane.openButton.hidden = clips.length === 1;
      pane.dress();
      if (!kept.has(pane.clip)) pane.seek(time);
    }
    this.#update();
    this.#onPlace();
  }

  /** Takes the speed from the view, and pauses at its frame, or else plays from the start. */
  followView() {
    const frame = view.get("frame");
    this.#speed.value = view.get("speed");
    this.#speed.value ||= "1";
    if (frame !== null && this.#lead) return this.goTo(Number.parseInt(frame) || 0);
    this.#seek((this.#pausedAt = 0));
    this.#setPlaying(true);
  }

  redraw() {
    for (const pane of this.#panes) pane.curves?.draw();
  }

  toggle() {
    if (this.#isPlaying) this.step(0);
    else this.#setPlaying(true);
  }

  step(frames) {
    this.goTo(this.#place().frame + frames);
  }

  goTo(frame) {
    const { fps, last } = this.#place();
    if (this.#lead) this.#pauseAt(timeOfFrame(clamp(frame, 0, last), fps));
  }

  /** Puts the frame at which it is paused into the view. */
  tellPlace() {
    if (this.#lead) amend({ frame: this.#isPlaying ? null : this.#place().frame });
    this.#onPlace();
  }

  changeSpeed(notches) {
    this.#speed.selectedIndex = clamp(
      this.#speed.selectedIndex + notches,
      0,
      this.#speed.length - 1,
    );
    amend({ speed: this.#speed.value === "1" ? null : this.#speed.value });
  }

  get #playable() {
    return this.#panes.filter((pane) => pane.video);
  }

  get #lead() {
    return this.#playable.reduce(
      (lead, pane) => (lead?.duration >= pane.duration ? lead : pane),
      null,
    );
  }

  /** Where playback is, in frames of the fastest clip. */
  #place() {
    const lead = this.#lead;
    if (!lead) return { time: this.#pausedAt, fps: 1, frame: 0, last: 0 };
    const time = this.#isPlaying ? lead.playhead.time : this.#pausedAt;
    const fps = Math.max(...this.#playable.map((pane) => pane.clip.fps));
    const last = Math.ceil(lead.duration * fps - 1e-3) - 1;
    return { time, fps, last, frame: clamp(Math.floor(time * fps + 1e-3), 0, last) };
  }

  #makePane(clip) {
    return new Pane(clip, {
      onChange: (pane) => {
        const others = this.#playable.filter((other) => other !== pane);
        const times = others.map(({ playhead }) => playhead.time);
        pane.seek(this.#isPlaying ? Math.max(0, ...times) : this.#pausedAt);
        this.#update();
      },
      onSeek: (time) => this.#pauseAt(time),
      onClose: () => this.#onClose(clip),
      onOpen: () => this.#onOpen(clip),
      onCamera: (other) => this.#onCamera(clip, other),
    });
  }

  #pauseAt(time) {
    this.#pausedAt = time;
    this.#setPlaying(false);
    this.#seek(time);
    this.#update();
  }

  #seek(time) {
    for (const pane of this.#panes) pane.seek(time);
  }

  #setPlaying(isPlaying) {
    this.#isPlaying = isPlaying;
    byId("play").ariaLabel = isPlaying ? "Pause" : "Play";
    if (!isPlaying) this.#playable.forEach((pane) => pane.video.pause());
    else if (!this.#isTicking) this.#tick();
    this.tellPlace();
  }

  #tick() {
    this.#isTicking = this.#isPlaying;
    if (!this.#isPlaying) return;
    this.#keepInStep();
    this.#update();
    requestAnimationFrame(() => this.#tick());
  }

  #keepInStep() {
    const [lead, panes] = [this.#lead, this.#playable];
    if (!lead) return;
    if (lead.video.ended && this.#place().last === 0) return this.goTo(0); // A still does not loop.
    if (lead.video.ended) this.#seek(0);
    const [time, speed] = [lead.playhead.time, Number(this.#speed.value)];
    // All wait for one that is loading or seeking.
    const isReady = panes.every(({ playhead }) => playhead.isReady);
    for (const pane of panes) {
      const { video, playhead } = pane;
      const lag = video.ended ? 0 : Math.min(time, pane.duration) - playhead.time;
      if (isReady && Math.abs(lag) > DRIFT * speed + 1 / pane.clip.fps) playhead.time += lag;
      const pace = speed * (1 + (Math.abs(lag) > 0.02 * speed ? 0.2 * Math.sign(lag) : 0));
      if (video.playbackRate !== pace) video.playbackRate = pace;
      // A pause can overtake a play, which is then rejected.
      if (isReady && video.paused && !video.ended) video.play().catch(() => {});
      else if (!isReady) video.pause();
    }
  }

  #update() {
    const lead = this.#lead;
    for (const control of byId("transport").children) control.disabled = !lead;
    const { time, frame, last } = this.#place();
    Object.assign(this.#scrubber, { max: last, value: frame });
    const text = `${String(frame).padStart(String(last).length, "\u2007")} / ${last}`;
    setText(byId("position"), text);
    for (const pane of this.#playable) pane.curves?.follow(pane.frameAt(time));
  }
}
