/** A grid of cards, of which only the rows in view exist. */
class ClipList {
  static #MIN_WIDTH = 150;
  static #HEIGHT = 170;
  static #GAP = 10;
  static #SETTLE_MS = 120;
  #element = byId("list");
  #thumbnails = new Thumbnails((clip) => this.#showStill(clip));
  #cards = new Map();
  #clips = [];
  #chosen = [];
  #timer;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    addEventListener("scroll", () => this.#render(), { passive: true });
    addEventListener("resize", () => this.#render());
    new ResizeObserver(() => this.#render()).observe(byId("filters"));
  }

  show(clips, chosen) {
    [this.#clips, this.#chosen] = [clips, chosen];
    this.#render();
  }

  reveal(clip) {
    const { pitch, columns } = this.#layout();
    const top = this.#element.getBoundingClientRect().top + Math.floor(this.#clips.indexOf(clip) / columns) * pitch;
    scrollBy(0, top - clamp(top, ClipList.#GAP, innerHeight - pitch));
  }

  #layout() {
    const gap = ClipList.#GAP;
    const room = this.#element.clientWidth + gap;
    const columns = Math.max(1, Math.floor(room / (ClipList.#MIN_WIDTH + gap)));
    return { gap, room, columns, pitch: ClipList.#HEIGHT + gap };
  }

  #render() {
    const { gap, room, columns, pitch } = this.#layout();
    this.#element.style.height = `${Math.ceil(this.#clips.length / columns) * pitch}px`;
    const { top } = this.#element.getBoundingClientRect();
    const first = Math.max(0, Math.floor(-top / pitch) - 1) * columns;
    const last = Math.max(1, Math.ceil((innerHeight - top) / pitch) + 1) * columns;
    const inView = this.#clips.slice(first, last);
    for (const [clip, card] of this.#cards) {
      if (!inView.includes(clip)) {
        card.remove();
        this.#cards.delete(clip);
      }
    }
    inView.forEach((clip, offset) => {
      const card = this.#cards.get(clip) ?? this.#makeCard(clip);
      const [row, column] = [Math.floor((first + offset) / columns), offset % columns];
      card.style.cssText = `width:${room / columns - gap}px;height:${ClipList.#HEIGHT}px;
        translate:${(column * room) / columns}px ${row * pitch}px`;
      card.classList.toggle("chosen", this.#chosen.includes(clip));
      // The order in the document is the order of the tab key.
      const occupant = this.#element.children[offset] ?? null;
      if (occupant !== card) this.#element.insertBefore(card, occupant);
    });
    // Nothing is loaded for rows that only fly past.
    this.#thumbnails.want([]);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#thumbnails.want(inView), ClipList.#SETTLE_MS);
  }

  #makeCard(clip) {
    const line = (className, ...children) => make("span", { className: `line ${className}` }, ...children);
    const earned = clip.return == null ? null : make("b", { title: "return" }, formatNumber(clip.return));
    const outcome = clip.outcome && make("span", { className: clip.outcome }, clip.outcome);
    const about = clip.caption ?? (clip.length == null ? counted(clip.num_frames, "frame") : counted(clip.length, "step"));
    const open = make(
      "button",
      { className: "open", title: clip.caption ?? clip.tag, onclick: (event) => this.#onPick(clip, event.shiftKey) },
      make("span", { className: "thumbnail" }, { missing: "file is missing", tensor: "not a video yet" }[clip.kind]),
      make("span", { className: "name" }, make("bdi", { className: "line" }, clip.name), earned),
      line("", describe(clip, ["step", "env"])),
      line("muted", outcome, outcome && about ? " · " : null, make("bdi", {}, about)),
    );
    const label = "Play side by side";
    const add = make("button", { className: "corner", title: label, ariaLabel: label }, "+");
    add.onclick = () => this.#onPick(clip, true);
    const card = make("div", { className: "card", role: "listitem" }, open, add);
    card.dataset.file = clip.file;
    this.#cards.set(clip, card);
    this.#showStill(clip);
    return card;
  }

  #showStill(clip) {
    const still = this.#thumbnails.get(clip);
    if (still === undefined) return;
    this.#cards.get(clip)?.querySelector(".thumbnail").replaceChildren(still ?? "cannot be played");
  }
}
