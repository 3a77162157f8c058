import { byId, copyOnClick } from "./dom.js";
import { Passage } from "./passage.js";

// Returns a chunk's tokens in the logprobs format of Chat Completions, converting that of Completions.
function tokensIn(logprobs) {
  if (!logprobs?.tokens) return logprobs?.content ?? [];
  return logprobs.tokens.map((token, i) => ({
    token,
    logprob: logprobs.token_logprobs[i],
    top_logprobs: Object.entries(logprobs.top_logprobs[i]).map(([token, logprob]) => ({ token, logprob })),
  }));
}

// One reply on the page, with its token counts and timings.
export class Reply {
  node = byId("reply").content.firstElementChild.cloneNode(true);
  #asked = performance.now();
  #first = null; // {time, tokens} at the first chunk that had tokens
  #latest = 0; // the time of the latest chunk that had tokens
  #tokens = 0;
  #usage = null;
  #ending = "";

  constructor(isChat, again) {
    this.content = new Passage(this.node.querySelector(".text"), isChat);
    this.reasoning = new Passage(this.node.querySelector(".reasoning div"), true);
    copyOnClick(this.node.querySelector(".copy"), () => this.content.text);
    this.node.querySelector(".again").addEventListener("click", again);
    this.node.setAttribute("aria-busy", "true");
  }

  get isEmpty() {
    return !this.content.text && !this.reasoning.text;
  }

  accept({ choices: [choice], usage }) {
    this.#usage = usage ?? this.#usage;
    if (!choice) return;
    const tokens = tokensIn(choice.logprobs);
    this.reasoning.append(choice.delta?.reasoning_content, tokens);
    this.content.append(choice.delta?.content ?? choice.text, tokens);
    if (choice.finish_reason === "length") this.#ending = "cut off at the limit";
    if (tokens.length === 0) return;
    this.#tokens += tokens.length;
    this.#latest = performance.now();
    this.#first ??= { time: this.#latest, tokens: this.#tokens };
  }

  end(note) {
    this.#ending = note ?? this.#ending;
    this.node.removeAttribute("aria-busy");
  }

  draw() {
    const details = this.node.querySelector(".reasoning");
    if (details.hidden && this.reasoning.text) Object.assign(details, { hidden: false, open: true });
    this.reasoning.draw();
    this.content.draw();
    this.node.querySelector(".figures").textContent = this.#figures().filter(Boolean).join(" · ");
  }

  #figures() {
    if (!this.#first) return [this.#ending];
    const count = this.#usage?.completion_tokens ?? this.#tokens;
    const seconds = (this.#latest - this.#first.time) / 1000;
    const cached = this.#usage?.prompt_tokens_details.cached_tokens;
    return [
      count === 1 ? "1 token" : `${count} tokens`,
      seconds > 0 && `${((this.#tokens - this.#first.tokens) / seconds).toFixed(1)} tokens/s`,
      `first after ${((this.#first.time - this.#asked) / 1000).toFixed(2)} s`,
      cached > 0 && `${cached} of ${this.#usage.prompt_tokens} prompt tokens cached`,
      this.#ending,
    ];
  }
}
