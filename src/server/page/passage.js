import { copyOnClick, element } from "./dom.js";
import { findBlocks, findSpans } from "./markdown.js";
import { tokenSpan } from "./odds.js";

// A text that grows as it is generated, and remembers which tokens produced each part.
export class Passage {
  text = "";
  #pieces = []; // {start, end, tokens}, in order and without gaps
  #drawn = []; // {key, node} for each block
  #container;
  #isMarkdown;

  constructor(container, isMarkdown) {
    this.#container = container;
    this.#isMarkdown = isMarkdown;
  }

  append(text, tokens = []) {
    if (!text) return;
    if (tokens.length > 1 && tokens.map(({ token }) => token).join("") === text) {
      for (const token of tokens) this.append(token.token, [token]);
      return;
    }
    this.#pieces.push({ start: this.text.length, end: this.text.length + text.length, tokens });
    this.text += text;
  }

  // Redraws from the first changed block. Earlier blocks keep their text selection and scroll position.
  draw() {
    const blocks = this.#isMarkdown ? findBlocks(this.text) : [{ kind: "plain", start: 0, end: this.text.length }];
    const keys = blocks.map((block) => JSON.stringify(block));
    let kept = 0;
    while (kept < keys.length && keys[kept] === this.#drawn[kept]?.key) kept++;
    for (const { node } of this.#drawn.splice(kept)) node.remove();
    for (; kept < keys.length; kept++) {
      this.#drawn.push({ key: keys[kept], node: this.#container.appendChild(this.#drawBlock(blocks[kept])) });
    }
  }

  #drawBlock(block) {
    if (block.kind === "plain") return element("p", "", this.#drawRange(block));
    if (block.kind === "table") return element("pre", "table", this.#drawRange(block));
    if (block.kind === "code") {
      const copy = copyOnClick(element("button", "", "Copy"), () => this.text.slice(block.start, block.end));
      const caption = element("figcaption", "", element("span", "", block.label), copy);
      return element("figure", "", caption, element("pre", "", this.#drawRange(block)));
    }
    const runs = findSpans(this.text, block).map((span) =>
      span.tag ? element(span.tag, "", this.#drawRange(span)) : this.#drawRange(span),
    );
    const node = element(block.kind === "heading" ? "h3" : "p", block.kind, ...runs);
    if (block.label) node.dataset.label = block.label;
    return node;
  }

  #drawRange({ start, end }) {
    const nodes = document.createDocumentFragment();
    const first = this.#pieces.findLastIndex((piece) => piece.start <= start);
    for (let i = Math.max(first, 0); this.#pieces[i]?.start < end; i++) {
      const piece = this.#pieces[i];
      const text = this.text.slice(Math.max(start, piece.start), Math.min(end, piece.end));
      if (text) nodes.append(piece.tokens.length > 0 ? tokenSpan(text, piece.tokens) : text);
    }
    return nodes;
  }
}
