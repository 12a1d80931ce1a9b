// Requests to the server. The token is part of this module's own address.

export class RequestError extends Error {
  /** `status` is the HTTP status, or 0 where the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function respond(method, path, body) {
  let response;
  try {
    response = await fetch(new URL(`../api/${path}`, import.meta.url), {
      method,
      headers: body && { "Content-Type": "application/json" },
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(method === "PUT" ? 10_000 : 120_000),
    });
  } catch {
    throw new RequestError("The server does not answer. Is the command still running?", 0);
  }
  if (response.ok) return response;
  if (response.status === 403) {
    throw new RequestError("The server was started again. Open the new link that it printed.", 403);
  }
  const answer = await response.json().catch(() => ({}));
  throw new RequestError(answer.error ?? "The server failed. See its terminal.", response.status);
}

export const request = async (method, path, body) => (await respond(method, path, body)).json();
export const requestFile = async (path) => (await respond("GET", path)).blob();
