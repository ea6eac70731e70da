// Schemas for a policy's fields, exported to plugins as `field`.
export {
  count,
  duration,
  flag,
  hostname,
  httpOnly,
  labels,
  percentage,
  port,
  positiveDuration,
  regex,
  text,
  unsupported,
} from "../model/fields.ts";
export { backendRef } from "../model/references.ts";
export { changeableHeaderName, headerChanges, headerMatch, headerName } from "./headers.ts";
