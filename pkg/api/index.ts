// The entry point `meshloom/api`.
export { createApi, type Api, type ApiOptions } from "./api.ts";
