// A scenario: one question, put to one version of a run, and what became of it.

const isTexts = (value) => Array.isArray(value) && value.every((text) => typeof text === "string");
const isWord = (value) => typeof value === "string" && /^[\w.-]{1,128}$/.test(value);
/** What a link may hold. The service checks the values. */
const LINK_FIELDS = {
  run: isWord, key: isWord, policies: isTexts, group: isTexts, simulator: isWord,
  days: Number.isInteger, compliance: Number.isFinite, held_out: Number.isInteger,
};
const POLL_SECONDS = 0.5, RETRY_SECONDS = 2;
const randomKey = () => crypto.getRandomValues(new Uint32Array(2)).join("");

class Scenario {
  state = "queued";
  /** Why it failed or has to wait, and the field of the request that is at fault. */
  message = "";
  field = null;
  progress = 0;
  /** Once it is done: the ScenarioAnswer, and the description of the run that gave it. */
  answer = null;
  source = null;
  #job = null;
  #isFollowed = false;

  /** With the same key, the service finds the same job while it keeps it, and otherwise computes the same answer. */
  constructor({ run: version, key, ...question }) {
    Object.assign(this, { version, key, question });
  }

  /** From a link, or null where that is damaged. */
  static parse(text) {
    try {
      const held = JSON.parse(text);
      const isSound = Object.entries(held).every(([name, value]) => Object.hasOwn(LINK_FIELDS, name) && LINK_FIELDS[name](value));
      return isSound && held.run && held.key && held.policies ? new Scenario(held) : null;
    } catch {
      return null;
    }
  }

  get text() {
    return JSON.stringify({ run: this.version, key: this.key, ...this.question });
  }

  get isOfThisRun() {
    return this.version === run.run;
  }

  get isOpen() {
    return ["queued", "running"].includes(this.state);
  }

  /** Start the job or find it, and stay with it through any lost connection or restart. */
  async follow() {
    if (this.#isFollowed) return;
    this.#isFollowed = true;
    while (this.isOpen && this.isOfThisRun) {
      await this.#step().catch((error) => this.#recover(error));
      if (this.isOpen) await pause(this.message ? RETRY_SECONDS : POLL_SECONDS);
    }
    this.#isFollowed = false;
  }

  cancel() {
    if (!this.isOpen) return;
    this.#update({ state: "cancelled", message: "" });
    this.#stopJob();
  }

  async #step() {
    const source = run, body = JSON.stringify({ run: this.version, ...this.question });
    const status = await (this.#job
      ? call(`v1/studies/${this.#job}`)
      : call("v1/scenarios", { method: "POST", body, headers: { "Idempotency-Key": this.key } }));
    const wasUnknown = !this.#job;
    this.#job = status.id;
    if (this.state === "cancelled" && wasUnknown) this.#stopJob();
    if (status.state === "failed") this.#update({ state: "failed", ...explained(status.error) });
    else if (status.state !== "done") this.#update({ state: status.state, progress: status.progress, message: "" });
    else this.#update({ answer: await call(`v1/studies/${this.#job}/result`), source, state: "done", message: "" });
  }

  async #recover(error) {
    if (!(error instanceof Refusal)) this.#update({ message: `${error.message} The page keeps trying.` });
    else if ([404, 409].includes(error.status)) {
      // The job is gone, or another run is being served: ask again, if the run is still the same.
      this.#job = null;
      await refreshRun();
    } else this.#update({ state: "failed", ...explained(error.message) });
  }

  #stopJob() {
    // A job that this misses only runs to its end.
    if (this.#job) call(`v1/studies/${this.#job}`, { method: "DELETE" }).catch(() => {});
  }

  #update(changes) {
    if (!this.isOpen) return;
    Object.assign(this, changes);
    if (this.isOpen) showState(this);
    else showScenarios();
  }
}
