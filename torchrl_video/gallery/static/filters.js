const CHOICES = ["run", "tag", "env", "outcome"];
const RANGES = ["step", "return", "length"];
const COLLATOR = new Intl.Collator(undefined, { numeric: true });

const isKnown = (value) => value != null && !Number.isNaN(value);
const compareValues = (a, b) => (typeof a === "string" ? COLLATOR.compare(a, b) : a < b ? -1 : +(a > b));

class Filters {
  #form = byId("filters");
  #fields = this.#form.elements;

  constructor(onChange) {
    for (const box of this.#form.querySelectorAll(".range")) {
      for (const end of ["min", "max"]) {
        const name = `${end}-${box.dataset.field}`;
        box.append(make("input", { name, ariaLabel: name, type: "number", step: "any", placeholder: end }));
      }
    }
    this.#form.addEventListener("input", onChange);
    this.#form.addEventListener("reset", () => setTimeout(onChange));
    this.#form.addEventListener("submit", (event) => event.preventDefault());
  }

  /** Offers the values that these clips have, and keeps what is chosen. */
  offer(clips) {
    for (const field of CHOICES) {
      const select = this.#fields[field];
      const values = [...new Set(clips.map((clip) => clip[field]))].filter(isKnown).sort(compareValues);
      if (select.length !== values.length + 1) {
        const chosen = select.value;
        select.replaceChildren(new Option("all", ""), ...values.map((value) => new Option(value, value)));
        select.value = chosen;
      }
      select.parentElement.hidden = values.length < (field === "run" ? 2 : 1);
    }
  }

  apply(clips) {
    const tests = this.#tests();
    const passed = clips.filter((clip) => tests.every((test) => test(clip)));
    const [field, direction] = [this.#fields.sort.value, Number(this.#fields.direction.value)];
    const ofAll = passed.length < clips.length ? `${WHOLE.format(passed.length)} of ` : "";
    byId("count").textContent = ofAll + counted(clips.length, "clip");
    // The sort is stable, so equals stay in the order of time. Clips without the field come last.
    if (direction < 0) passed.reverse();
    const known = passed.filter((clip) => isKnown(clip[field]));
    known.sort((a, b) => direction * compareValues(a[field], b[field]));
    return known.concat(passed.filter((clip) => !isKnown(clip[field])));
  }

  #tests() {
    const tests = [];
    for (const field of CHOICES) {
      const chosen = this.#fields[field].value;
      if (chosen !== "") tests.push((clip) => isKnown(clip[field]) && String(clip[field]) === chosen);
    }
    for (const field of RANGES) {
      const [low, high] = ["min", "max"].map((end) => this.#fields[`${end}-${field}`].valueAsNumber);
      if (isKnown(low) || isKnown(high)) {
        tests.push((clip) => isKnown(clip[field]) && !(clip[field] < low) && !(clip[field] > high));
      }
    }
    const words = this.#fields.search.value.trim().toLowerCase();
    if (words) tests.push((clip) => `${clip.tag}\n${clip.caption ?? ""}`.toLowerCase().includes(words));
    return tests;
  }
}
