export interface CaseResult {
  name: string;
  outcome: "passed" | "failed" | "unsupported";
  /** Why it failed, or what it needs that we lack. */
  detail?: string;
}

/** What each file in `sets/` exports. It leaves out the sets that the reference folder lacks. */
export type Suite = (referenceDir: string) => Promise<Record<string, CaseResult[]>>;

/** The check throws to fail, and returns a reason if the case is unsupported. */
export async function judged(name: string, check: () => unknown): Promise<CaseResult> {
  try {
    const reason = await check();
    return typeof reason === "string" ? { name, outcome: "unsupported", detail: reason } : { name, outcome: "passed" };
  } catch (error) {
    return { name, outcome: "failed", detail: error instanceof Error ? error.message : String(error) };
  }
}
