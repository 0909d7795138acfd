let wasClicked = false; // Or pressed with Enter. The focus is then only left over.
let isSpaceTaken = false;

/** Calls an action by the name of its key, with whether Shift is down and the key is being held. */
export function bindKeys(actions) {
  addEventListener("pointerdown", () => (wasClicked = true));
  // A box that was clicked would keep the keys to itself.
  addEventListener(
    "change",
    ({ target }) => wasClicked && target.matches("select") && target.blur(),
  );
  addEventListener("keydown", (event) => {
    const { target, key } = event;
    if (key === "Tab" || key === "Enter") wasClicked = key === "Enter";
    const action = actions[key.length === 1 ? key.toLowerCase() : key];
    const isTyping = target.matches("select, input:not([type=range], [type=checkbox])");
    // Space presses a button that the keyboard has reached. A card has Enter for that.
    const presses =
      key === " " && !wasClicked && target.matches("summary, [type=checkbox], button:not(.open)");
    const isOurs =
      action && !(isTyping || presses || event.ctrlKey || event.metaKey || event.altKey);
    if (key === " ") isSpaceTaken = isOurs;
    if (!isOurs) return;
    event.preventDefault();
    action(event.shiftKey, event.repeat);
  });
  // Firefox presses a button when Space comes up, whatever became of its way down.
  addEventListener("keyup", (event) => event.key === " " && isSpaceTaken && event.preventDefault());
}
