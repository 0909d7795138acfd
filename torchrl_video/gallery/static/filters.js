import { navigate, view } from "#address.js";
import { INFO, isKnown, subjectOf, titleOf, verdict } from "#clips.js";
import { byId, make, setChildren, setOptions, setText } from "#dom.js";
import { library } from "#library.js";
import { compareValues, counted, formatWhole, parseNumber } from "#numbers.js";
import { CHOICES, isFilter, searchTerms } from "#query.js";

/** What takes every filter out of the view. */
const noFilters = () =>
  Object.fromEntries([...view.keys()].filter(isFilter).map((name) => [name, null]));

/** The boxes that show and change the view's filters and sort. */
export class Filters {
  #form = byId("filters");
  #ranges = new Map();
  #texts = new Map();

  constructor(onChange) {
    this.#form.addEventListener("input", ({ target }) => {
      navigate({ [target.name]: target.value }, target.matches("select") ? null : target.name);
      onChange();
    });
    this.#form.addEventListener("submit", (event) => event.preventDefault());
    byId("clear").onclick = () => {
      navigate(noFilters());
      onChange();
    };
  }

  show(passed) {
    for (const field of Object.keys(CHOICES)) this.#showChoice(field);
    const asked = [...view.keys()].filter((name) => name.startsWith(INFO));
    const texts = [...new Set([...library.texts.keys(), ...asked])];
    setChildren(
      byId("texts"),
      texts.map((field) => this.#text(field)),
    );
    const used = [...view.keys()]
      .filter((name) => /^(min|max)-./.test(name))
      .map((name) => name.slice(4));
    const fields = new Set([
      "step",
      ...library.measures.filter((field) => field !== "success"),
      ...used,
    ]);
    setChildren(
      byId("ranges"),
      [...fields].map((field) => this.#range(field)),
    );
    const sorts = ["step", ...library.measures, "tag", "env", "episode", "outcome"];
    if (library.hasRuns) sorts.push("run");
    const options = sorts.map((field) => [field, `Sort by ${titleOf(field)}`]);
    const { sort, order } = this.#form.elements;
    setOptions(sort, [["", "Sort by time"], ...options], view.get("sort") ?? "");
    order.value = view.get("order") === "ascending" ? "ascending" : "";
    for (const input of this.#form.querySelectorAll("input")) {
      const text = view.get(input.name) ?? "";
      if (input.value !== text) input.value = text;
      input.ariaInvalid =
        input.name !== "search" && text.trim() !== "" && Number.isNaN(parseNumber(text));
    }
    byId("not-a-number").hidden = !this.#form.querySelector("[aria-invalid=true]");
    const { error } = searchTerms().find((term) => term.error) ?? {};
    this.#form.elements.search.ariaInvalid = Boolean(error);
    setText(byId("bad-search"), error ? `A condition is not used. ${error}` : "");
    this.#showCount(passed);
  }

  #showChoice(field) {
    const values =
      field === "tag"
        ? [...library.tags]
        : [...new Set(library.clips.map(CHOICES[field]))].filter(isKnown);
    const options =
      field === "run"
        ? library.runs.map((run) => [run.key, run.name])
        : values.sort(compareValues).map((value) => [String(value), String(value)]);
    const select = this.#form.elements[field];
    setOptions(select, [["", "all"], ...options], view.get(field) ?? "");
    const isIdle =
      field === "standing"
        ? values.every((value) => value === "counted")
        : options.length < (field === "run" ? 2 : 1);
    select.parentElement.hidden = !view.has(field) && isIdle;
  }

  #text(field) {
    if (!this.#texts.has(field)) {
      const title = make("span", { className: "line" }, titleOf(field));
      this.#texts.set(
        field,
        make("label", { className: "wide" }, title, make("select", { name: field })),
      );
    }
    const options = (library.texts.get(field) ?? []).map((text) => [text, text]);
    setOptions(this.#texts.get(field).lastChild, [["", "all"], ...options], view.get(field) ?? "");
    return this.#texts.get(field);
  }

  #range(field) {
    if (!this.#ranges.has(field)) {
      const ends = ["min", "max"].map((end) =>
        make("input", {
          name: `${end}-${field}`,
          ariaLabel: `${end} ${titleOf(field)}`,
          placeholder: end,
        }),
      );
      const title = make("span", { className: "line" }, titleOf(field));
      this.#ranges.set(field, make("div", { className: "range" }, title, ...ends));
    }
    return this.#ranges.get(field);
  }

  #showCount(passed) {
    const total = library.clips.length;
    const ofAll = passed.length < total ? `${formatWhole(passed.length)} of ` : "";
    const failures = new Set(passed.filter((clip) => verdict(clip) === "failure").map(subjectOf))
      .size;
    const failed = failures ? `, ${counted(failures, "failure")}` : "";
    setText(byId("count"), ofAll + counted(total, "clip") + failed);
  }
}
