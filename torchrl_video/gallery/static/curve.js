/** An episode's reward at each frame and its return so far, with a playhead. */
class Curve {
  #canvas = make("canvas");
  #playhead = make("canvas");
  #readouts = ["reward", "return"].map((className) => make("span", { className }));
  #rewards = [];
  #returns = [];
  #frame = 0;
  #x;
  #y;
  #colours;
  #observer = new ResizeObserver(() => this.draw());

  constructor(clip, onSeek) {
    const box = make("div", { className: "canvas-box" }, this.#canvas, this.#playhead);
    this.element = make("div", { className: "curve" }, box, make("output", {}, ...this.#readouts));
    box.onpointerdown = box.onpointermove = (event) => {
      if (event.buttons !== 1) return;
      const share = clamp((event.offsetX - 4) / (box.clientWidth - 8), 0, 1);
      onSeek(Math.round(share * (this.#rewards.length - 1)));
    };
    this.#unpack(clip.rewards);
  }

  close() {
    this.#observer.disconnect();
  }

  draw() {
    const { pen, width, height } = freshPen(this.#canvas);
    this.#x = scale([0, this.#rewards.length - 1], 4, width - 4);
    const [low, high] = extent(this.#rewards);
    const rewardY = scale([Math.min(low, 0), Math.max(high, 0) || +!low], height - 4, height / 3);
    this.#y = scale(extent(this.#returns), height - 4, 4);
    const points = (values, y) => Array.from(values, (value, frame) => [this.#x(frame), y(value)]);
    const rewards = points(this.#rewards, rewardY);
    strokeLine(pen, rewards, themed("accent"), 1);
    pen.lineTo(width - 4, rewardY(0));
    pen.lineTo(4, rewardY(0));
    Object.assign(pen, { fillStyle: themed("accent"), globalAlpha: 0.15 }).fill();
    pen.globalAlpha = 1;
    strokeLine(pen, points(this.#returns, this.#y), themed("good"), 2);
    this.#colours = [themed("text"), themed("good")];
    this.#drawPlayhead();
  }

  follow(frame) {
    if (frame === this.#frame) return;
    this.#frame = frame;
    this.#drawPlayhead();
  }

  #drawPlayhead() {
    if (!this.#colours) return;
    const frame = Math.min(this.#frame, this.#rewards.length - 1);
    const { pen, height } = freshPen(this.#playhead);
    const [x, y] = [this.#x(frame), this.#y(this.#returns[frame])];
    strokeLine(pen, [[x, 0], [x, height]], this.#colours[0], 1);
    pen.beginPath();
    pen.arc(x, y, 3.5, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: this.#colours[1] }).fill();
    this.#readouts[0].textContent = `reward ${formatNumber(this.#rewards[frame])}`;
    this.#readouts[1].textContent = `return so far ${formatNumber(this.#returns[frame])}`;
  }

  /** The rewards are float32, deflated, in base64. */
  async #unpack(text) {
    const packed = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
    const stream = new Blob([packed]).stream().pipeThrough(new DecompressionStream("deflate"));
    this.#rewards = new Float32Array(await new Response(stream).arrayBuffer());
    let sum = 0;
    this.#returns = Float64Array.from(this.#rewards, (reward) => (sum += reward));
    if (this.element.isConnected) this.#observer.observe(this.#canvas);
  }
}
