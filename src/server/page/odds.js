// The hover card that shows a token's probability and the top alternatives. A token is {token, logprob,
// top_logprobs}.

import { byId, element } from "./dom.js";

const tokensOf = new WeakMap();

// Returns a span for `text`, styled by its least likely token. One character, such as an emoji, may take
// several tokens.
export function tokenSpan(text, tokens) {
  const chance = Math.exp(Math.min(...tokens.map((token) => token.logprob)));
  const span = element("span", `token${chance < 0.1 ? " rare" : chance < 0.5 ? " unsure" : ""}`, text);
  tokensOf.set(span, tokens);
  return span;
}

function row({ token, logprob }, isChosen) {
  const percent = 100 * Math.exp(logprob);
  const spelling = token.replaceAll(" ", "·").replaceAll("\n", "↵").replaceAll("\t", "⇥");
  const figure = percent < 0.1 ? "<0.1%" : `${percent.toFixed(1)}%`;
  const line = element("div", isChosen ? "chosen" : "", element("code", "", spelling), element("span", "", figure));
  line.style.setProperty("--share", `${percent}%`);
  return line;
}

function rows(tokens) {
  if (tokens.length > 1) return tokens.slice(-8).map((token) => row(token, true));
  const [chosen] = tokens;
  const rivals = chosen.top_logprobs.filter((rival) => rival.token !== chosen.token);
  return [chosen, ...rivals].sort((a, b) => b.logprob - a.logprob).map((token) => row(token, token === chosen));
}

export function showOddsOnHover(area) {
  const card = byId("odds");
  area.addEventListener("pointerover", (event) => {
    const tokens = tokensOf.get(event.target);
    card.hidden = !tokens;
    if (!tokens) return;
    card.replaceChildren(...rows(tokens));
    const lines = [...event.target.getClientRects()];
    const place = lines.find((line) => line.bottom >= event.clientY) ?? lines[0];
    const below = place.bottom + 8;
    card.style.left = `${Math.max(8, Math.min(place.left, innerWidth - card.offsetWidth - 8))}px`;
    card.style.top = `${below + card.offsetHeight < innerHeight ? below : place.top - card.offsetHeight - 8}px`;
  });
  area.addEventListener("pointerleave", (event) => (card.hidden ||= event.pointerType !== "touch"));
  area.addEventListener("scroll", () => (card.hidden = true));
}
