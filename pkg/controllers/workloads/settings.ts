import { quoted } from "../../model/diagnostic.ts";

export interface RegistrationOptions {
  /** How long a registration outlives its proxy's last stream. By default 10. */
  deregisterAfterSeconds?: number | undefined;
  /** How many proxies may be registered. By default 20,000. */
  atMost?: number | undefined;
  /** How many of them with the tokens of one workload. By default 5,000. */
  perTokenAtMost?: number | undefined;
}

export function registrationSettings({
  deregisterAfterSeconds = 10,
  atMost = 20_000,
  perTokenAtMost = 5000,
}: RegistrationOptions) {
  const settings = { deregisterAfterSeconds, atMost, perTokenAtMost };
  for (const [name, value] of Object.entries(settings))
    if (!Number.isFinite(value) || value < 0)
      throw new TypeError(`registration.${name} is ${quoted(value)}; write a number from 0`);
  return settings;
}
