import { describeModel, generate, Refusal, rememberKey } from "./api.js";
import { byId, element } from "./dom.js";
import { showOddsOnHover } from "./odds.js";
import { Reply } from "./reply.js";
import { checkSettings, sampling, setUpSettings, systemPrompt } from "./settings.js";

const RIVALS = 5;
const COMPLETION_TOKENS = 256; // a model that is not made for chat may never stop

const [box, scroller] = [byId("message"), byId("scroller")];
const turns = []; // {text, node, reply}
let model = null;
let running = null; // the AbortController of the reply in progress

function complain(error) {
  const needsKey = error?.status === 401;
  byId("unlock").hidden = !needsKey;
  if (needsKey) byId("key").focus();
  let message = error instanceof Refusal ? error.message : "The server cannot be reached.";
  if (needsKey) message = byId("key").value ? "That key was refused." : "";
  byId("problem").textContent = error ? message : "";
  byId("problem").hidden = !error || !message;
}

async function connect() {
  try {
    model = await describeModel();
  } catch (error) {
    return complain(error);
  }
  complain(null);
  byId("model").textContent = `${model.id} · ${model.context_length.toLocaleString("en")} tokens of context`;
  document.title = `${model.id} · telquel`;
  box.focus();
  if (model.has_chat_format) return;
  byId("invitation").textContent = "Begin a text, and the model continues it";
  byId("system").hidden = true;
  box.placeholder = "The start of a text";
}

function chatRequest(text) {
  const messages = systemPrompt() ? [{ role: "system", content: systemPrompt() }] : [];
  for (const { text, reply } of turns) {
    const reasoning = reply.reasoning.text && { reasoning_content: reply.reasoning.text };
    messages.push({ role: "user", content: text }, { role: "assistant", content: reply.content.text, ...reasoning });
  }
  messages.push({ role: "user", content: text });
  return ["v1/chat/completions", { messages, logprobs: true, top_logprobs: RIVALS }];
}

function completionRequest(prompt) {
  return ["v1/completions", { prompt, logprobs: RIVALS, max_tokens: COMPLETION_TOKENS }];
}

function setRunning(controller) {
  running = controller;
  byId("send").hidden = Boolean(controller);
  byId("stop").hidden = !controller;
}

function setText(text) {
  box.value = text;
  fitBox();
}

function fitBox() {
  box.style.height = "auto";
  box.style.height = `${box.scrollHeight}px`;
}

// Redraws the reply and scrolls to its end, unless the user has scrolled up.
function draw(reply) {
  const follows = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 48;
  reply.draw();
  if (follows) scroller.scrollTop = scroller.scrollHeight;
}

async function ask(text) {
  const [path, body] = (model.has_chat_format ? chatRequest : completionRequest)(text);
  const reply = new Reply(model.has_chat_format, askAgain);
  const turn = { text, reply, node: element("section", "", element("p", "question", text), reply.node) };
  turns.push(turn);
  byId("turns").append(turn.node);
  scroller.scrollTop = scroller.scrollHeight;
  complain(null);
  setRunning(new AbortController());
  const { signal } = running;
  let frame = null;
  try {
    for await (const chunk of generate(path, { ...body, ...sampling(), model: model.id }, signal)) {
      reply.accept(chunk);
      frame ??= requestAnimationFrame(() => {
        frame = null;
        draw(reply);
      });
    }
    reply.end();
  } catch (error) {
    reply.end(signal.aborted ? "stopped" : "broken off");
    if (!signal.aborted) complain(error);
    if (reply.isEmpty && turns.at(-1) === turn) {
      turns.pop().node.remove();
      setText([text, box.value].filter(Boolean).join("\n\n"));
    }
  }
  draw(reply);
  setRunning(null);
}

function askAgain() {
  if (running || !checkSettings()) return;
  const { text, node } = turns.pop();
  node.remove();
  ask(text);
}

byId("composer").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (!model) await connect();
  const text = box.value;
  if (!model || running || !text.trim() || !checkSettings()) return;
  setText("");
  ask(text);
});
box.addEventListener("input", fitBox);
box.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("composer").requestSubmit();
});
byId("stop").addEventListener("click", () => running?.abort());
addEventListener("keydown", (event) => event.key === "Escape" && running?.abort());
byId("clear").addEventListener("click", () => {
  running?.abort();
  for (const { node } of turns.splice(0)) node.remove();
  box.focus();
});
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  rememberKey(byId("key").value.trim());
  connect();
});
setUpSettings();
showOddsOnHover(scroller);
connect();
