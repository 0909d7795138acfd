// Finds out why a video does not load, and frees one that is done with.

import { make } from "#dom.js";
import { loadStill } from "#frames.js";
import { library } from "#library.js";

const RETRY_MS = 1000;
const presence = new Map();

/** Frees a decoder now, since a browser allows only so many. */
export function release(media) {
  media.onerror = null;
  media.removeAttribute("src");
  media.load?.();
}

/** Like fetch, but waits for a server that cannot be reached. */
export async function fetchPatiently(url, options, onWait) {
  for (;;) {
    try {
      return await fetch(url, options);
    } catch {
      onWait?.();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
}

/**
 * Why a clip did not load: "missing", "runMissing" or "unplayable"; or null if it is worth another
 * try. With a server, the first failure may have been the network's.
 */
export async function findTrouble(clip, failures, onOffline) {
  if (!library.server) return (await isPresent(clip.run)) ? "unplayable" : "runMissing";
  let wasOffline = false;
  const reply = await fetchPatiently(clip.url, { method: "HEAD" }, () => {
    wasOffline = true;
    onOffline?.();
  });
  if (reply.status === 404) return "missing";
  return wasOffline || failures < 2 ? null : "unplayable";
}

/** Whether a run was copied along with a page on disk. */
export function isPresent(run) {
  if (!presence.has(run)) presence.set(run, anyLoads(run.samples ?? []));
  return presence.get(run);
}

export const missingRun = (run) =>
  `The run ${run.name} is missing. Copy it to ${run.place}, as seen from this page.`;

async function anyLoads(urls) {
  for (const url of urls) {
    const media = await loadStill(url, url.endsWith(".gif"));
    if (!media) continue;
    release(media);
    return true;
  }
  return !urls.length || !make("video").canPlayType('video/mp4; codecs="avc1.640028"');
}
