export const DEFAULT_API = "127.0.0.1:5681";
export const MAX_BODY_BYTES = 8 * 2 ** 20;
export const DEFAULT_PAGE_SIZE = 100;
export const MAX_PAGE_SIZE = 1000;
export const DEFAULT_WAIT_SECONDS = 30;
export const MAX_WAIT_SECONDS = 600;
