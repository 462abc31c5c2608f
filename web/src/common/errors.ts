/** The base class of this package's errors. `code` is stable; `message` is for display. */
export class ViewfinderError extends Error {
  override name = "ViewfinderError";

  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** The gateway rejected a request with the HTTP status `status`. */
export class ApiError extends ViewfinderError {
  override name = "ApiError";

  constructor(
    code: string,
    message: string,
    readonly status: number,
  ) {
    super(code, message);
  }
}

/** The gateway could not be reached. */
export class NetworkError extends ViewfinderError {
  override name = "NetworkError";
}

/** A run failed after it had started. */
export class StreamError extends ViewfinderError {
  override name = "StreamError";
}
