import { view } from "#address.js";
import { colourAt } from "#canvas.js";
import { infoFields, inRun, toClip } from "#clips.js";
import { compareValues } from "#numbers.js";

/** All runs, clips and totals that the page has been told of. */
class Library {
  runs = [];
  clips = []; // Oldest first.
  series = []; // Of totals, as totals.js reads them.
  scalars = []; // Like series, with one measure each.
  tags = [];
  infoFields = new Set();
  texts = new Map(); // The values of each field of info that has text.
  splits = []; // Those of these fields by which the totals are known.
  measures = []; // The fields that some episode has a number in.
  server = undefined; // A page on disk has none.
  received = 0; // Entries, some of which replace or remove others.
  reading = 0; // Of the totals.
  #about = null;
  #runs = new Map();
  #settings = [];
  #byId = new Map();
  #byKey = new Map();
  #byAddress = new Map();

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
    for (const { run: number, series, scalars } of totals) {
      const run = this.#run(number);
      run.series = series.map((own) => ({ ...own, run }));
      run.scalars = scalars.map((own) => ({ ...own, run, isScalar: true, pending: 0 }));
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
    return !this.clips.length && !this.series.length && !this.scalars.length;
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

  get split() {
    return this.splits.find((field) => field === view.get("split"));
  }

  /** By its address, or by its file, as the links of earlier releases have it. */
  find(key) {
    return this.#byAddress.get(key) ?? this.#byKey.get(key);
  }

  /** What has become of a clip that may have been renamed, or recorded again. */
  current(clip) {
    return this.#byId.get(clip.id) ?? this.find(clip.address) ?? this.find(clip.key);
  }

  /** Of a clip or a series. */
  colourOf(item) {
    const [{ run, tag }, { split }] = [item, this];
    if (split && !item.isScalar) {
      const texts = this.texts.get(split);
      return colourAt(texts.includes(item[split]) ? texts.indexOf(item[split]) : texts.length);
    }
    if (this.isGrouped) return colourAt(this.#settings.indexOf(run.setting));
    return colourAt(this.hasRuns ? run.number : Math.max(0, this.tags.indexOf(tag)));
  }

  #run(number) {
    if (!this.#runs.has(number)) this.#runs.set(number, { number, key: "." });
    return this.#runs.get(number);
  }

  #survey() {
    this.clips = [...this.#byId.values()].sort((a, b) => a.time - b.time);
    this.series = this.runs.flatMap((run) => run.series ?? []);
    this.scalars = this.runs.flatMap((run) => run.scalars ?? []);
    this.#giveAddresses();
    this.#surveyTexts();
    this.#byKey = new Map(this.clips.map((clip) => [clip.key, clip]));
    this.tags = [...new Set([...this.clips, ...this.series].map(({ tag }) => tag))];
    const fields = ["success", "return", "length", ...this.infoFields];
    const summed = new Set(this.series.flatMap(({ sums }) => Object.keys(sums)));
    const isNumber = (value) => typeof value === "number" || typeof value === "boolean";
    this.measures = [...new Set([...fields, ...summed])].filter(
      (field) =>
        field !== "info.discard" &&
        (summed.has(field) || this.clips.some((clip) => isNumber(clip[field]))),
    );
  }

  /** A clip's id outlasts its file's name. One without an id of its own has only that name. */
  #giveAddresses() {
    this.#byAddress.clear();
    for (const clip of this.clips) {
      const address = clip.clip_id && inRun(clip.run, clip.clip_id);
      clip.address = address && !this.#byAddress.has(address) ? address : clip.key;
      this.#byAddress.set(clip.address, clip);
    }
  }

  #surveyTexts() {
    const parts = this.series.flatMap((series) => Object.entries(series.parts));
    const values = [
      ...this.clips.flatMap((clip) => infoFields(clip).map((field) => [field, clip[field]])),
      ...parts.flatMap(([field, own]) => (own ?? []).map(({ text }) => [field, text])),
    ];
    this.infoFields = new Set(values.map(([field]) => field));
    const texts = values.filter(([, value]) => value && typeof value === "string");
    this.texts = Map.groupBy(texts, ([field]) => field);
    for (const [field, own] of this.texts)
      this.texts.set(field, [...new Set(own.map(([, text]) => text))].sort(compareValues));
    const known = new Set(parts.map(([field]) => field));
    for (const [field, own] of parts) if (!own) known.delete(field);
    this.splits = [...this.texts.keys()].filter((field) => known.has(field));
  }
}

export const library = new Library();
