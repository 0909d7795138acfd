import { view } from "#address.js";
import { dress, makeCard } from "#card.js";
import { change, describe, INFO } from "#clips.js";
import { byId, make, setChildren, setText } from "#dom.js";
import { library } from "#library.js";
import { clamp, counted, formatCompact } from "#numbers.js";
import { Thumbnails } from "#thumbnails.js";

const MIN_WIDTH = 164;
const HEIGHT = 170;
const RUN_LINE = 17;
const GAP = 10;
const SETTLE_MS = 120;

/** Unless the card has it anyway. */
function showSortedValue(card, clip) {
  const field = view.get("sort");
  const isWanted = ["length", "episode"].includes(field) || field?.startsWith(INFO);
  const before =
    change(clip) &&
    `${clip.before.success ? "succeeded" : "failed"} at ${formatCompact(clip.before.step)}`;
  const text = isWanted ? describe(clip, [field]) : view.has("change") && before;
  const label = card.querySelector(".sorted") ?? make("span", { className: "sorted line" });
  setText(label, text || "");
  if (!label.parentElement) card.append(label);
}

/** A grid of cards, of which only the rows in view exist. */
export class ClipList {
  #element = byId("list");
  #news = byId("news");
  #thumbnails = new Thumbnails((clip) => this.#showStill(clip));
  #cards = new Map();
  #clips = [];
  #waiting = null; // The list as it will be once the reader is done with this one.
  #chosen = [];
  #timer;
  #onPick;

  constructor(onPick) {
    this.#onPick = onPick;
    const catchUp = () =>
      this.#waiting && !this.#isInUse ? this.show(this.#waiting) : this.#render();
    addEventListener("scroll", catchUp, { passive: true });
    addEventListener("resize", () => this.#render());
    this.#element.onpointerleave = ({ relatedTarget }) => relatedTarget !== this.#news && catchUp();
    new ResizeObserver(() => this.#render()).observe(byId("filters"));
    this.#news.onclick = () => {
      this.show(this.#waiting);
      byId("filters").scrollIntoView({ block: "nearest" });
    };
  }

  get clips() {
    return this.#clips;
  }

  show(clips) {
    [this.#clips, this.#waiting] = [clips, null];
    this.#news.hidden = true;
    this.#render();
  }

  /** Like show, but no card moves while the list is scrolled or under the pointer. */
  update(clips) {
    const kept = this.#clips.map((clip) => library.current(clip));
    if (!this.#isInUse || !kept.length || !kept.every(Boolean)) return this.show(clips);
    [this.#clips, this.#waiting] = [kept, clips];
    this.#news.hidden = clips.length <= kept.length;
    setText(this.#news, `Show ${counted(clips.length - kept.length, "new clip")}`);
    this.#render();
  }

  mark(chosen) {
    this.#chosen = chosen;
    this.#render();
  }

  reveal(clip) {
    const { pitch, columns } = this.#layout();
    const top = this.#top + Math.floor(this.#clips.indexOf(clip) / columns) * pitch;
    scrollBy(0, top - clamp(top, GAP, innerHeight - pitch));
  }

  /** Makes a change above the list, and keeps the list where it is if it is being read. */
  steady(alter) {
    const before = this.#isInUse ? this.#top : null;
    alter();
    if (before !== null) scrollBy(0, this.#top - before);
  }

  get #top() {
    return this.#element.getBoundingClientRect().top;
  }

  get #isInUse() {
    return this.#top < 0 || this.#element.matches(":hover");
  }

  #layout() {
    const room = this.#element.clientWidth + GAP;
    const columns = Math.max(1, Math.floor(room / (MIN_WIDTH + GAP)));
    return {
      width: room / columns,
      columns,
      pitch: HEIGHT + GAP + (library.hasRuns ? RUN_LINE : 0),
    };
  }

  #render() {
    const { width, columns, pitch } = this.#layout();
    this.#element.style.height = `${Math.ceil(this.#clips.length / columns) * pitch}px`;
    const first = Math.max(0, Math.floor(-this.#top / pitch) - 1) * columns;
    const last = Math.max(1, Math.ceil((innerHeight - this.#top) / pitch) + 1) * columns;
    const inView = this.#clips.slice(first, last);
    const places = inView.map((_, offset) => first + offset);
    // The card with the focus stays, so that the tab key goes on from there.
    const [focused] =
      [...this.#cards].find(([, card]) => card.contains(document.activeElement)) ?? [];
    if (focused && !inView.includes(focused)) places.push(this.#clips.indexOf(focused));
    const before = this.#cards;
    this.#cards = new Map();
    for (const place of places.filter((n) => n >= 0).sort((a, b) => a - b)) {
      const clip = this.#clips[place];
      const card = before.get(clip) ?? makeCard(clip, this.#onPick);
      this.#cards.set(clip, card);
      if (!before.has(clip)) this.#showStill(clip);
      Object.assign(card.style, {
        width: `${width - GAP}px`,
        height: `${pitch - GAP}px`,
        translate: `${(place % columns) * width}px ${Math.floor(place / columns) * pitch}px`,
      });
      card.classList.toggle("chosen", this.#chosen.includes(clip));
      dress(card, clip);
      showSortedValue(card, clip);
    }
    setChildren(this.#element, [...this.#cards.values()]);
    // Nothing is loaded for rows that only fly past.
    this.#thumbnails.want([]);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#thumbnails.want(inView), SETTLE_MS);
  }

  #showStill(clip) {
    const still = this.#thumbnails.get(clip);
    if (still) this.#cards.get(clip)?.querySelector(".thumbnail").replaceChildren(still);
  }
}
