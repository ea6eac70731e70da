export const isObject = (value: unknown): value is Record<string, unknown> =>
  typeof value === "object" && value !== null && !Array.isArray(value);

export function deepFrozen<T>(value: T): T {
  if (typeof value !== "object" || value === null || Object.isFrozen(value) || ArrayBuffer.isView(value)) return value;
  for (const item of Object.values(Object.freeze(value))) deepFrozen(item);
  return value;
}

/** The data, with each object replaced for which `replacement` returns something. What holds no such object is not copied. */
export function withReplaced<T>(data: T, replacement: (object: Record<string, unknown>) => unknown): T;
export function withReplaced(data: unknown, replacement: (object: Record<string, unknown>) => unknown) {
  if (typeof data !== "object" || data === null || ArrayBuffer.isView(data)) return data;
  const whole = isObject(data) ? replacement(data) : undefined;
  if (whole !== undefined) return whole;
  let result: object | undefined;
  for (const [key, item] of Object.entries(data)) {
    const replaced: unknown = withReplaced(item, replacement);
    if (!Object.is(replaced, item))
      Reflect.set((result ??= Array.isArray(data) ? [...data] : { ...data }), key, replaced);
  }
  return result ?? data;
}
