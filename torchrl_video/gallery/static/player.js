/** Plays clips side by side. The longest one leads, and the others keep to its time. */
class Player {
  static MAX_PANES = 6;
  static #DRIFT = 0.25; // Seconds. Below this a follower changes its pace, which unlike a seek is smooth.
  #panes = [];
  #isPlaying = false;
  #isTicking = false;
  #pausedAt = 0;
  #speed = byId("speed");
  #scrubber = byId("scrubber");
  #onClose;

  constructor(onClose) {
    this.#onClose = onClose;
    byId("play").onclick = () => this.toggle();
    byId("back").onclick = () => this.step(-1);
    byId("forward").onclick = () => this.step(1);
    byId("panes").onclick = ({ target }) => target instanceof HTMLVideoElement && this.toggle();
    this.#scrubber.oninput = () => this.goTo(this.#scrubber.valueAsNumber);
  }

  show(clips) {
    const kept = new Map(this.#panes.map((pane) => [pane.clip, pane]));
    this.#panes.filter((pane) => !clips.includes(pane.clip)).forEach((pane) => pane.close());
    this.#panes = clips.map((clip) => kept.get(clip) ?? this.#makePane(clip));
    const columns = clips.length === 4 ? 2 : Math.min(3, clips.length);
    byId("panes").style.cssText = `--columns:${columns};--rows:${Math.ceil(clips.length / columns)}`;
    byId("panes").append(...this.#panes.map((pane) => pane.element));
    for (const pane of this.#panes) pane.closeButton.hidden = clips.length === 1;
    this.#seek(0);
    this.#setPlaying(true);
  }

  redraw() {
    for (const pane of this.#panes) pane.curve?.draw();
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
    if (this.#lead) this.#pauseAt((clamp(frame, 0, last) + 0.5) / fps);
  }

  changeSpeed(notches) {
    this.#speed.selectedIndex = clamp(this.#speed.selectedIndex + notches, 0, this.#speed.length - 1);
  }

  get #playable() {
    return this.#panes.filter((pane) => pane.video);
  }

  get #lead() {
    return this.#playable.reduce((lead, pane) => (lead?.duration >= pane.duration ? lead : pane), null);
  }

  /** Where playback is, in frames of the fastest clip. */
  #place() {
    const lead = this.#lead;
    if (!lead) return { time: 0, fps: 1, frame: 0, last: 0 };
    const time = this.#isPlaying ? lead.video.currentTime : this.#pausedAt;
    const fps = Math.max(...this.#playable.map((pane) => pane.clip.fps));
    const last = Math.ceil(lead.duration * fps - 1e-3) - 1;
    return { time, fps, last, frame: clamp(Math.floor(time * fps + 1e-3), 0, last) };
  }

  #makePane(clip) {
    return new Pane(clip, {
      onChange: () => this.#update(),
      onSeek: (time) => this.#pauseAt(time),
      onClose: () => this.#onClose(clip),
    });
  }

  #pauseAt(time) {
    this.#pausedAt = time;
    this.#setPlaying(false);
    this.#seek(time);
    this.#update();
  }

  #seek(time) {
    for (const pane of this.#playable) pane.video.currentTime = pane.timeOf(pane.frameAt(time));
  }

  #setPlaying(isPlaying) {
    this.#isPlaying = isPlaying;
    byId("play").ariaLabel = isPlaying ? "Pause" : "Play";
    if (!isPlaying) this.#playable.forEach((pane) => pane.video.pause());
    else if (!this.#isTicking) this.#tick();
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
    const [time, speed] = [lead.video.currentTime, Number(this.#speed.value)];
    // All wait for one that is loading or seeking.
    const isReady = panes.every(({ video }) => video.ended || (!video.seeking && video.readyState >= 2));
    for (const pane of panes) {
      const { video } = pane;
      const lag = video.ended ? 0 : Math.min(time, pane.duration) - video.currentTime;
      if (isReady && Math.abs(lag) > Player.#DRIFT * speed + 1 / pane.clip.fps) video.currentTime += lag;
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
    if (byId("position").textContent !== text) byId("position").textContent = text;
    for (const pane of this.#playable) pane.curve?.follow(pane.frameAt(time));
  }
}
