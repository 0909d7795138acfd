// Keeps a served page up to date.

import { showConnection } from "#header.js";
import { library } from "#library.js";

const POLL_MS = 2000;
const SILENT_MS = 3000;
const TIMEOUT_MS = 60000; // A large run may take the server long to read.

let wake;

/** Asks for news at once, or as soon as the request that is under way has ended. */
export const pollNow = () => wake();

export async function poll(onUpdate) {
  const woken = new Promise((resolve) => (wake = resolve));
  const query = `after=${library.received}&server=${library.server}&reading=${library.reading}`;
  const doubt = setTimeout(showConnection, SILENT_MS, "silent");
  const update = await fetch(`clips.json?${query}`, { signal: AbortSignal.timeout(TIMEOUT_MS) })
    .then((reply) => reply.json())
    .catch(() => null);
  clearTimeout(doubt);
  setTimeout(wake, POLL_MS);
  woken.then(() => poll(onUpdate));
  showConnection(update ? "live" : "offline");
  if (update) onUpdate(update);
}
