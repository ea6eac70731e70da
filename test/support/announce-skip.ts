/** Says loudly which tests cannot run here, and why. In CI it throws instead. */
export function announceSkip(tests: string, reason: string | undefined) {
  if (process.env.CI === "true") throw new Error(`${reason}\nUnder CI=true a skipped test is a failure.`);
  const bar = "!".repeat(100);
  process.stderr.write(`\n${bar}\nSKIPPED: ${tests}.\n${reason}\n${bar}\n`);
}
