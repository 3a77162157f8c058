export const byId = (id) => document.getElementById(id);

// Creates a DOM element. Strings among the children become text nodes, so they are never parsed as HTML.
export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

// Browsers offer the clipboard only on localhost and over HTTPS.
export function copyOnClick(button, getText) {
  button.hidden = !navigator.clipboard;
  button.addEventListener("click", async () => {
    button.textContent = await navigator.clipboard.writeText(getText()).then(() => "Copied", () => "Refused");
    setTimeout(() => (button.textContent = "Copy"), 1200);
  });
  return button;
}
