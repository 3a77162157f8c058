// Parses a small subset of Markdown into ranges of the text, so that each character can still be traced to
// its token. There are no links, images or HTML: nothing that a model writes can load or run anything.

const FENCE = /^\s*(`{3,}|~{3,})\s*([^`\s]*)[^`]*$/;
const HEADING = /^#{1,6} +/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)]) +/;
const SPAN = /(`{1,2})[^`\n]+\1|\*\*[^*\n]+\*\*|(?<![\w*])\*[^\s*](?:[^*\n]*[^\s*])?\*(?![\w*])/g;

// Each block is {kind, start, end}. A code block's `label` is its language, and a list item's is its bullet.
export function findBlocks(text) {
  const blocks = [];
  let open = null; // the block that the next line may continue
  let start = 0;
  const begin = (kind, skipped, end, more = {}) => {
    blocks.push({ kind, start: start + skipped, end, ...more });
    return blocks.at(-1);
  };
  for (const line of text.split("\n")) {
    const end = start + line.length;
    const [fence, heading, item] = [FENCE, HEADING, ITEM].map((pattern) => pattern.exec(line));
    if (open?.kind === "code") {
      if (fence?.[1].startsWith(open.fence) && !fence[2]) open = null;
      else open.end = end;
    } else if (fence) {
      open = begin("code", line.length + 1, end + 1, { fence: fence[1], label: fence[2] });
    } else if (heading) {
      begin("heading", heading[0].length, end);
      open = null;
    } else if (item) {
      const label = /\d/.test(item[2]) ? item[2] : "•";
      open = begin(item[1].length > 1 ? "subitem" : "item", item[0].length, end, { label });
    } else if (line.trim() === "") {
      open = null;
    } else if (open) {
      open.end = end;
    } else {
      open = begin(line.startsWith("|") ? "table" : "paragraph", 0, end);
    }
    start = end + 1;
  }
  return blocks;
}

// Splits a block into inline spans, as {tag, start, end}, without the Markdown marks. Plain text has no tag.
export function findSpans(text, block) {
  const spans = [];
  let start = block.start;
  for (const match of text.slice(block.start, block.end).matchAll(SPAN)) {
    const at = block.start + match.index;
    const marks = match[1]?.length ?? (match[0].startsWith("**") ? 2 : 1);
    const tag = match[1] ? "code" : marks === 2 ? "strong" : "em";
    spans.push({ start, end: at }, { tag, start: at + marks, end: at + match[0].length - marks });
    start = at + match[0].length;
  }
  return [...spans, { start, end: block.end }];
}
