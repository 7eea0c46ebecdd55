// Text from the server reaches the page only as text nodes. The page's Content-Security-Policy
// makes the browser refuse innerHTML and its kin.
const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((e) => [e.id, e]));
const NOTICES = {
  length: "Cut off at the limit of tokens or of the context.",
  repetition: "Cut off, because the answer kept repeating itself.",
  stopped: "Stopped.",
  failed: "Cut off by an error.",
};
// These outlast a reload, in this tab alone. The key is not among them.
const KEPT = ["system", "temperature", "length", "schema", "message"];
const narrow = matchMedia("(max-width: 50rem)"); // As in page.css.

let turns = [];
let running = null; // The AbortController of the request in progress.
let chosenModel = "";

async function call(path, options = {}) {
  // This header leaves Authorization to a proxy. A header's characters stand for bytes.
  const key = String.fromCharCode(...new TextEncoder().encode(ui.key.value.trim()));
  const headers = { "Content-Type": "application/json", ...(key && { "X-Api-Key": key }) };
  const response = await fetch(`v1/${path}`, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // A proxy's error may be HTML.
  throw body?.error?.message ? body.error : { message: `The server answered ${response.status}.` };
}

function report(error) {
  let text = error instanceof TypeError ? `The connection failed: ${error.message}` : error.message;
  if (error.code === "origin_refused") text += `. This page needs --cors ${location.origin}`;
  if (error.code === "invalid_api_key") {
    if (!ui.key.value) text = "This server needs an API key.";
    ui.login.hidden = false;
    ui.key.focus();
    ui.key.select();
  }
  ui.error.textContent = text;
}

function clearError() {
  ui.error.textContent = "";
  ui.message.focus();
}

async function loadModels() {
  try {
    const { data } = await (await call("models")).json();
    // Only embedding models and cross-encoders have a task.
    const names = data.filter((model) => !model.task).map((model) => model.id);
    ui.model.replaceChildren(...names.map((id) => new Option(id, id, false, id === chosenModel)));
    if (!ui.login.hidden) clearError();
    ui.login.hidden = true;
    if (!names.length) throw { message: "This server has no model that can chat." };
  } catch (error) {
    report(error);
  }
}

// Yields the chunks of a stream in batches, as they arrive.
async function* batchesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw { message: "The connection closed before the answer's end." };
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield lines.filter((line) => line.startsWith("data: {")).map((line) => JSON.parse(line.slice(6)));
    if (lines.includes("data: [DONE]")) return;
  }
}

function requestFor(turn) {
  const messages = turns.flatMap(({ question, answer }) => [
    { role: "user", content: question },
    { role: "assistant", content: answer },
  ]);
  messages.pop(); // The last turn has no answer yet.
  if (ui.system.value.trim()) messages.unshift({ role: "system", content: ui.system.value });
  const number = (input) => (input.value === "" ? undefined : input.valueAsNumber);
  return JSON.stringify({
    model: turn.model || undefined,
    messages,
    temperature: number(ui.temperature),
    max_tokens: number(ui.length),
    // As a string, the schema keeps its numbers and its order, and the server names its faults.
    json_schema: turn.json ? ui.schema.value : undefined,
    stream: true,
    stream_options: { include_usage: true },
  });
}

function speedOf({ tokens, ms }) {
  if (!tokens) return "";
  const parts = [`${tokens} ${tokens === 1 ? "token" : "tokens"}`];
  // The first token comes of reading the prompt, and is no part of the time to decode.
  if (tokens > 1 && ms?.decode) parts.push(`${((tokens - 1) * 1000 / ms.decode).toFixed(1)} tokens/s`);
  if (ms?.first_token) parts.push(`first after ${(ms.first_token / 1000).toFixed(2)} s`);
  return parts.join(" · ");
}

function addView() {
  return ui.log.appendChild(ui.turn.content.firstElementChild.cloneNode(true));
}

// A turn's texts only grow. Adding just their new ends keeps what the reader has selected.
function draw(turn, view) {
  const following = ui.log.scrollHeight - ui.log.scrollTop - ui.log.clientHeight < 40;
  const texts = { ...turn, notice: NOTICES[turn.finish] ?? "", speed: speedOf(turn) };
  for (const name of ["question", "model", "reasoning", "answer", "notice", "speed"]) {
    const element = view.querySelector(`.${name}`);
    const text = element.firstChild ?? element.appendChild(new Text());
    text.appendData(texts[name].slice(text.length));
  }
  view.querySelector("details").hidden = !turn.reasoning;
  view.classList.toggle("json", turn.json);
  view.setAttribute("aria-busy", !turn.finish);
  if (following) ui.log.scrollTop = ui.log.scrollHeight;
}

// A question that got no answer goes back into the box, before whatever has been typed since.
function settle(turn, view) {
  turn.finish ??= "stopped";
  if (turn.answer || !["stopped", "failed"].includes(turn.finish)) return draw(turn, view);
  turns = turns.filter((other) => other !== turn);
  view.remove();
  ui.message.value = [turn.question, ui.message.value].filter(Boolean).join("\n");
}

function setRunning(controller) {
  running = controller;
  if ([ui.send, ui.stop].includes(document.activeElement)) ui.message.focus();
  ui.send.hidden = Boolean(running);
  ui.stop.hidden = !running;
}

async function send() {
  if (running || !ui.message.value.trim()) return;
  ui.schema.required = ui.constrain.checked;
  ui.panel.open ||= !ui.settings.checkValidity();
  if (!ui.settings.reportValidity()) return;
  if (narrow.matches) ui.panel.open = false;
  const [question, model, json] = [ui.message.value, ui.model.value, ui.constrain.checked];
  const turn = { question, model, json, reasoning: "", answer: "" };
  const view = addView();
  turns.push(turn);
  ui.message.value = ui.error.textContent = "";
  draw(turn, view);
  ui.log.scrollTop = ui.log.scrollHeight;
  setRunning(new AbortController());
  const { signal } = running;
  try {
    const response = await call("chat/completions", { method: "POST", body: requestFor(turn), signal });
    // The server would otherwise keep the request for a while, in case its client comes back.
    const path = `requests/${response.headers.get("X-Request-Id")}`;
    signal.onabort = () => call(path, { method: "DELETE" }).catch(() => {});
    for await (const batch of batchesOf(response)) {
      for (const { error, choices, drywood, usage } of batch) {
        if (error) throw error;
        turn.reasoning += choices[0]?.delta.reasoning_content ?? "";
        turn.answer += choices[0]?.delta.content ?? "";
        if (drywood) Object.assign(turn, { finish: drywood.finish, ms: drywood.ms });
        if (usage) turn.tokens = usage.completion_tokens;
      }
      draw(turn, view);
    }
    if (!ui.model.length) loadModels(); // The server was out of reach when the page was opened.
  } catch (error) {
    if (!signal.aborted) {
      turn.finish ??= "failed";
      report(error);
    }
  }
  settle(turn, view);
  setRunning(null);
}

function save() {
  const values = Object.fromEntries(KEPT.map((id) => [id, ui[id].value]));
  const json = ui.constrain.checked;
  sessionStorage[location.pathname] = JSON.stringify({ turns, values, chosenModel, json });
}

function restore() {
  const saved = JSON.parse(sessionStorage[location.pathname] ?? "null");
  if (!saved) return;
  ({ turns, chosenModel, json: ui.constrain.checked } = saved);
  for (const id of KEPT) ui[id].value = saved.values[id];
  for (const turn of turns) settle(turn, addView());
}

document.onsubmit = (event) => event.preventDefault();
ui.composer.onsubmit = send;
ui.login.onsubmit = loadModels;
ui.model.onchange = () => (chosenModel = ui.model.value);
ui.stop.onclick = () => running?.abort();
ui.clear.onclick = () => {
  running?.abort();
  turns = [];
  ui.log.replaceChildren();
  clearError();
};
ui.constrain.onchange = () => {
  const example = ui.constrain.checked && ui.schema.value === ui.schema.defaultValue;
  if (example) ui.message.value ||= ui.schema.dataset.question;
};
document.onkeydown = (event) => {
  // Safari ends a composition before the key that confirms it, which then has only this code.
  if (event.isComposing || event.keyCode === 229) return;
  if (event.key === "Escape") running?.abort();
  if (event.key !== "Enter" || event.shiftKey || event.target !== ui.message) return;
  event.preventDefault();
  send();
};
window.onpagehide = document.onvisibilitychange = save;

ui.panel.open = !narrow.matches;
loadModels();
restore(); // Last, because it throws in a browser that forbids storage.
