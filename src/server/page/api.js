// Calls the server's routes, by relative URL so that the page also works behind a proxy.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// Stores the API key until the browser tab is closed.
export const rememberKey = (key) => sessionStorage.setItem("key", key);

async function call(path, options = {}) {
  const key = sessionStorage.getItem("key");
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const response = await fetch(path, { ...options, headers });
  if (response.ok) return response;
  const body = await response.json().catch(() => null);
  throw new Refusal(response.status, body?.error?.message ?? `the server answered ${response.status}`);
}

export async function describeModel() {
  return (await (await call("v1/models")).json()).data[0];
}

// Yields the chunks of a streamed reply.
export async function* generate(path, body, signal) {
  const response = await call(path, { method: "POST", body: JSON.stringify({ ...body, stream: true }), signal });
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (unfinished + read.value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (!line.startsWith("data: ")) continue;
      const chunk = JSON.parse(line.slice("data: ".length));
      if (chunk.error) throw new Refusal(500, chunk.error.message);
      yield chunk;
    }
  }
  throw new Refusal(500, "the server closed the connection before the reply ended");
}
