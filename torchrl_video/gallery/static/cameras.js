import { make } from "#dom.js";
import { library } from "#library.js";

const episodeOf = (clip) => /^episodes\/[^/]+\//.exec(clip.file)?.[0];

/** A button for each camera of a stored episode that has several. */
export function cameraChoice(clip, onChoose) {
  const folder = episodeOf(clip);
  const cameras = folder
    ? library.clips.filter((other) => other.run === clip.run && other.file.startsWith(folder))
    : [];
  if (cameras.length < 2) return undefined;
  const button = (other) =>
    make(
      "button",
      { type: "button", ariaPressed: other === clip, onclick: () => onChoose(other) },
      other.tag.slice(other.tag.indexOf("/") + 1),
    );
  return make(
    "div",
    { className: "cameras", role: "group", ariaLabel: "Camera" },
    ...cameras.map(button),
  );
}
