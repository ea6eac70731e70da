// What a plugin's functions may hand back.

export function synchronous<T>(result: T, subject: string): T {
  if (!(result instanceof Promise)) return result;
  // Left alone, its rejection would end the host's process.
  result.catch(() => {});
  throw new TypeError(`${subject} returned a promise, but must be synchronous`);
}

const checked = new WeakSet<object>();

/** Checks the value and freezes it. Cache keys are made of JSON, in which any two Maps look alike. */
export function plainData<T>(value: T, subject: string): T {
  if (typeof value === "function" || typeof value === "bigint")
    throw new TypeError(`${subject} holds a ${typeof value}, but must be plain JSON data`);
  if (typeof value !== "object" || value === null || checked.has(value)) return value;
  const type = Object.prototype.toString.call(value).slice("[object ".length, -1);
  if (type !== "Object" && type !== "Array")
    throw new TypeError(`${subject} holds a ${type}, but must be plain JSON data`);
  for (const item of Object.values(value)) plainData(item, subject);
  checked.add(Object.freeze(value));
  return value;
}
