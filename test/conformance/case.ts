export interface CaseResult {
  name: string;
  outcome: "passed" | "failed" | "unsupported";
  /** Why it failed, what it needs that we lack, or how it passed if that is not plain. */
  detail?: string;
}

/** What each file in `sets/` exports. It leaves out the sets that the reference folder lacks. */
export type Suite = (referenceDir: string) => Promise<Record<string, CaseResult[]>>;

/** The check throws to fail, and returns a reason if the case is unsupported. It may pass with a `{ note }`. */
export async function judged(name: string, check: () => any): Promise<CaseResult> {
  try {
    const reason = await check();
    if (typeof reason === "string") return { name, outcome: "unsupported", detail: reason };
    return { name, outcome: "passed", detail: reason?.note };
  } catch (error) {
    return { name, outcome: "failed", detail: error instanceof Error ? error.message : String(error) };
  }
}
