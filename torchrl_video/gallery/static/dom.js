export const byId = (id) => document.getElementById(id);

/** Children that are strings become text, never markup. */
export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Leaves in place those that are in order already, since a move takes away the focus. */
export function setChildren(parent, children) {
  for (const child of [...parent.children]) if (!children.includes(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

/** Options are [value, text]. A value that they lack is added, so that the box tells the truth. */
export function setOptions(select, options, value) {
  const all = options.some(([own]) => own === value) ? options : [...options, [value, value]];
  const stamp = JSON.stringify(all);
  if (select.dataset.options !== stamp) {
    select.replaceChildren(...all.map(([own, text]) => new Option(text, own)));
    select.dataset.options = stamp;
  }
  if (select.value !== value) select.value = value;
}

/** Says under the player what a button did, or why it did nothing. */
export function tell(...parts) {
  byId("note").replaceChildren(...parts);
}
