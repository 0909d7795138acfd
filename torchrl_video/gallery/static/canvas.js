// These show on the light theme and on the dark one.
const PALETTE = [
  "#3b82f6",
  "#ea7317",
  "#10a37a",
  "#d0459f",
  "#8b6cf0",
  "#12a3c7",
  "#b99310",
  "#e0484f",
];

export const colourAt = (place) =>
  PALETTE[place] ?? `hsl(${(place * 137.5) % 360} 55% ${42 + (place % 3) * 8}%)`;

export const themed = (name) =>
  getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

/** Clears a canvas, and returns a pen that draws on it in CSS pixels. */
export function freshPen(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = Math.round(width * devicePixelRatio);
  canvas.height = Math.round(height * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "11px system-ui, sans-serif";
  pen.lineJoin = pen.lineCap = "round";
  return { pen, width, height };
}

/** A point without a finite y leaves a gap. */
export function strokeLine(pen, points, colour, width) {
  pen.beginPath();
  let isDown = false;
  for (const [x, y] of points) {
    if (!isDown) pen.moveTo(x - 0.01, y);
    isDown = Number.isFinite(y);
    pen.lineTo(x, y);
  }
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
}

export function fillArea(pen, points, colour) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  Object.assign(pen, { fillStyle: colour, globalAlpha: 0.16 }).fill();
  pen.globalAlpha = 1;
}

export function circle(pen, x, y, radius) {
  pen.beginPath();
  pen.arc(x, y, radius, 0, 2 * Math.PI);
  return pen;
}
