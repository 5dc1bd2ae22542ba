// Shows each view of a defect, beside its frame, which can be dragged and zoomed.

import { button, element, fill } from "../shared/dom.js";
import { path, request } from "./server.js";

const STEPS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const ZOOMS = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 };
const STEP_PIXELS = 40;

export class Viewer {
  #canvas = element("canvas", { tabIndex: 0, role: "img", ariaLabel: "The defect in its frame. The arrow keys move it." });
  #caption = element("figcaption");
  #crops = element("div", { className: "crops" });
  #shift = [0, 0];
  #zoom = 1;
  #card = null;
  #view = "defect";
  root = element("div", { className: "viewer" }, this.#crops, element("figure", {}, this.#canvas, this.#caption));

  constructor(dataset, isTest = false) {
    Object.assign(this, { dataset, isTest });
    const canvas = this.#canvas;
    canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
    canvas.onpointermove = (event) => {
      if (canvas.hasPointerCapture(event.pointerId)) this.#move(event.movementX, event.movementY);
    };
    canvas.onwheel = (event) => {
      event.preventDefault();
      this.#zoomBy(event.deltaY < 0 ? 1.25 : 0.8);
    };
    canvas.onkeydown = (event) => {
      if (event.key in STEPS) this.#move(...STEPS[event.key].map((step) => step * STEP_PIXELS));
      else if (!this.takesKey(event.key)) return;
      event.preventDefault();
      event.stopPropagation();
    };
    new ResizeObserver(() => this.#draw()).observe(canvas);
  }

  takesKey(key) {
    if (key in ZOOMS) this.#zoomBy(ZOOMS[key]);
    return key in ZOOMS;
  }

  show(card) {
    if (card === this.#card) return;
    [this.#card, this.#shift] = [card, [0, 0]];
    const crop = ({ name, crop: src }, place) => {
      const image = element("img", { src, alt: place ? `The view ${name}` : "The defect" });
      image.dataset.id = card.id;
      const choose = card.views.length > 1 && button(name, () => this.#choose(name), { ariaLabel: `Show the frame of ${name}` });
      return element("figure", {}, image, element("figcaption", {}, choose, !place && ` ${card.name}`));
    };
    fill(this.#crops, card.id, () => card.views.map(crop));
    this.#choose(this.#view);
  }

  // A frame is large, so it is fetched apart from its card.
  load(card, view = this.#view) {
    card.frames ??= {};
    card.loading ??= {};
    const address = `${path("datasets", this.dataset, "frames", card.id)}?${new URLSearchParams({ view, test: this.isTest })}`;
    card.loading[view] ??= request(address)
      .then(async (reply) => (card.frames[view] = await createImageBitmap(await reply.blob())))
      .then(() => card === this.#card && this.#draw(), () => delete card.loading[view]);
  }

  #choose(view) {
    this.#view = view;
    this.#caption.textContent = `The frame${this.#card.views.length > 1 ? ` of ${view}` : ""}. Drag it, and zoom with the wheel, + or −.`;
    this.load(this.#card);
    this.#draw();
  }

  #zoomBy(factor) {
    this.#zoom = Math.min(32, Math.max(1 / 32, this.#zoom * factor));
    this.#draw();
  }

  #move(right, down) {
    this.#shift = [this.#shift[0] + right / this.#scale(), this.#shift[1] + down / this.#scale()];
    this.#draw();
  }

  // At first it shows three times the crop, or the whole frame if that is less.
  #scale() {
    const { window: { width, height }, size } = this.#card;
    const across = Math.min(3 * Math.max(width, height), Math.max(...size, width));
    return (this.#zoom * Math.min(this.#canvas.clientWidth, this.#canvas.clientHeight)) / across;
  }

  #draw() {
    const [canvas, card] = [this.#canvas, this.#card];
    [canvas.width, canvas.height] = [canvas.clientWidth, canvas.clientHeight].map((side) => side * devicePixelRatio);
    const frame = card?.frames[this.#view];
    if (!frame) return;
    const { left, top, width, height } = card.window;
    const [pen, scale] = [canvas.getContext("2d"), this.#scale() * devicePixelRatio];
    pen.translate(canvas.width / 2, canvas.height / 2);
    pen.scale(scale, scale);
    pen.translate(this.#shift[0] - left - width / 2, this.#shift[1] - top - height / 2);
    pen.imageSmoothingEnabled = scale < 1;
    pen.drawImage(frame, 0, 0, ...card.size);
    Object.assign(pen, { strokeStyle: "#e07b00", lineWidth: 2 / scale }).strokeRect(left, top, width, height);
  }
}
