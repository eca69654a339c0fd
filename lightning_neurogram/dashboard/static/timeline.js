// The slider of steps, with its buttons to play and to follow the fit.

import { button, el } from "./dom.js";
import { stored } from "./host.js";

const PLAY_MS = 160;

export class Timeline {
  /** @type {number[]} */ #steps = [];
  #playing = false;

  /** @param {(step: string) => Promise<void>} goTo resolves once the step is drawn; "" follows the newest */
  constructor(goTo) {
    this.goTo = goTo;
    this.slider = el("input", { type: "range", min: "0", ariaLabel: "snapshot" });
    this.slider.oninput = () => {
      this.#playing = false;
      this.#go(this.slider.valueAsNumber);
    };
    this.play = button("Play", () => this.#toggle());
    this.caption = el("output", { id: "moment" });
    this.follow = button("Follow the fit", () =>
      goTo(this.follow.ariaPressed === "true" ? String(this.#steps.at(-1)) : ""),
    );
    this.follow.hidden = true;
    this.element = el("p", { className: "row timeline" }, this.play, this.slider, this.caption, this.follow);
  }

  /**
   * @param {number[]} steps @param {number} step
   * @param {{isUsed: boolean, follows: boolean | null}} [mode] `follows` is null once the run has ended
   */
  show(steps, step, mode) {
    this.#steps = steps;
    this.slider.max = String(steps.length - 1);
    this.slider.value = String(steps.indexOf(step));
    this.slider.ariaValueText = `step ${step}`;
    this.caption.value = `step ${step} (${steps.indexOf(step) + 1} of ${steps.length})`;
    if (!mode) return;
    this.element.style.visibility = mode.isUsed ? "" : "hidden";
    this.#playing &&= mode.isUsed;
    this.follow.hidden = mode.follows === null || stored !== null;
    this.follow.ariaPressed = String(mode.follows);
  }

  /** @param {number} place */
  #go(place) {
    return this.goTo(place < this.#steps.length - 1 ? String(this.#steps[place]) : "");
  }

  async #toggle() {
    this.#playing = !this.#playing;
    if (this.play.textContent === "Pause") return; // The loop that is running ends by itself.
    this.play.textContent = "Pause";
    for (
      let place = (this.slider.valueAsNumber + 1) % this.#steps.length;
      this.#playing && place < this.#steps.length;
      place++
    ) {
      await Promise.all([this.#go(place), new Promise((resolve) => setTimeout(resolve, PLAY_MS))]);
    }
    this.#playing = false;
    this.play.textContent = "Play";
  }
}
