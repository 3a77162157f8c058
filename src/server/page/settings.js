import { byId } from "./dom.js";

const form = byId("settings");
const fields = [...form.elements];
const property = (field) => (field.type === "checkbox" ? "checked" : "value");

function show(isShown) {
  form.hidden = !isShown;
  byId("toggle").setAttribute("aria-expanded", isShown);
}

export function setUpSettings() {
  const shade = () => document.body.classList.toggle("shaded", form.elements.shade.checked);
  for (const field of fields) {
    const saved = localStorage.getItem(`telquel.${field.name}`);
    if (saved !== null) field[property(field)] = field.type === "checkbox" ? saved === "true" : saved;
  }
  shade();
  form.addEventListener("input", ({ target }) => {
    localStorage.setItem(`telquel.${target.name}`, target[property(target)]);
    shade();
  });
  form.addEventListener("submit", (event) => event.preventDefault());
  byId("toggle").addEventListener("click", () => show(form.hidden));
}

// Returns whether the settings are valid. If not, opens the form and highlights the invalid field.
export function checkSettings() {
  if (!form.checkValidity()) show(true);
  return form.reportValidity();
}

export const systemPrompt = () => form.elements.system.value.trim();

// Returns the numeric settings that the user filled in, as request fields.
export function sampling() {
  const given = fields.filter((field) => field.type === "number" && field.value !== "");
  return Object.fromEntries(given.map((field) => [field.name, field.valueAsNumber]));
}
