import { view } from "#address.js";
import { colourAt } from "#canvas.js";
import { infoFields, toClip } from "#clips.js";

/** All runs, clips and totals that the page has been told of. */
class Library {
  runs = [];
  clips = []; // Oldest first.
  series = []; // Of totals, as totals.js reads them.
  tags = [];
  measures = []; // The fields that some episode has a number in.
  server = undefined; // A page on disk has none.
  received = 0; // Entries, some of which replace or remove others.
  reading = 0; // Of the totals.
  #about = null;
  #runs = new Map();
  #settings = [];
  #byId = new Map();
  #byKey = new Map();

  /** Returns whether anything has changed. */
  take({ server, runs, clips: entries, totals, reading }) {
    const isNewServer = server !== this.server;
    if (isNewServer) {
      [this.server, this.received] = [server, 0];
      this.#runs.clear();
      this.#byId.clear();
    } else if (!entries.length && !totals.length && JSON.stringify(runs) === this.#about)
      return false;
    [this.#about, this.reading] = [JSON.stringify(runs), reading];
    for (const { run: number, series } of totals) {
      const run = this.#run(number);
      run.series = series.map((own) => ({ ...own, run }));
    }
    for (const run of runs) Object.assign(this.#run(run.number), run);
    this.runs = runs.map((run) => this.#run(run.number));
    this.#settings = [...new Set(runs.map((run) => run.setting))];
    for (const entry of entries) {
      const id = `${server} ${entry.id}`;
      if (entry.gone) this.#byId.delete(id);
      else this.#byId.set(id, toClip(entry, id, this.#run(entry.run)));
    }
    this.received += entries.length;
    this.#survey();
    return true;
  }

  get isEmpty() {
    return !this.clips.length && !this.series.length;
  }

  get hasRuns() {
    return this.runs.length > 1;
  }

  get hasSeeds() {
    return this.#settings.length < this.runs.length;
  }

  get isGrouped() {
    return this.hasSeeds && view.has("group");
  }

  find(key) {
    return this.#byKey.get(key);
  }

  /** What has become of a clip that may have been renamed, or recorded again. */
  current(clip) {
    return this.#byId.get(clip.id) ?? this.find(clip.key);
  }

  colourOf({ run, tag }) {
    if (this.isGrouped) return colourAt(this.#settings.indexOf(run.setting));
    return colourAt(this.hasRuns ? run.number : this.tags.indexOf(tag));
  }

  #run(number) {
    if (!this.#runs.has(number)) this.#runs.set(number, { number, key: "." });
    return this.#runs.get(number);
  }

  #survey() {
    this.clips = [...this.#byId.values()].sort((a, b) => a.time - b.time);
    this.series = this.runs.flatMap((run) => run.series ?? []);
    this.#byKey = new Map(this.clips.map((clip) => [clip.key, clip]));
    this.tags = [...new Set([...this.clips, ...this.series].map(({ tag }) => tag))];
    const fields = new Set(["success", "return", "length"]);
    for (const clip of this.clips) for (const field of infoFields(clip)) fields.add(field);
    const summed = new Set(this.series.flatMap(({ sums }) => Object.keys(sums)));
    const isNumber = (value) => typeof value === "number" || typeof value === "boolean";
    this.measures = [...new Set([...fields, ...summed])].filter(
      (field) => summed.has(field) || this.clips.some((clip) => isNumber(clip[field])),
    );
  }
}

export const library = new Library();
