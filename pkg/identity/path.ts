// The certificates from a CA up to its root. A verifier checks all of them, so each limits what the CA can issue.
import type { X509Certificate } from "node:crypto";
import { children, contents, objectId } from "./der.ts";

/** The hosts that one certificate lets URIs below it have. With none permitted, any that is not excluded may be used. */
export interface UriConstraints {
  readonly permitted: readonly string[];
  readonly excluded: readonly string[];
}

export const URI_TAG = 0x86;
export const SUBJECT_KEY_ID = "2.5.29.14";

export const isRoot = (certificate: X509Certificate): boolean => certificate.verify(certificate.publicKey);

export const isCurrent = ({ validFrom, validTo }: X509Certificate): boolean =>
  Date.parse(validFrom) <= Date.now() && Date.now() < Date.parse(validTo);

/** The DER of an extension's value. */
function extensionOf({ raw }: X509Certificate, id: string): Buffer | undefined {
  const [list] = children(children(children(raw)[0]).find(([tag]) => tag === 0xa3));
  const fields = children(list)
    .map(children)
    .find(([name]) => name?.equals(objectId(id)));
  return children(fields?.at(-1))[0];
}

export function keyIdIn(certificate: X509Certificate): Buffer | undefined {
  const value = extensionOf(certificate, SUBJECT_KEY_ID);
  return value && contents(value);
}

/** As far up as the candidates lead. Where a certificate has been renewed, the path goes through the copy that lasts longest. */
export function pathFrom(own: X509Certificate, candidates: readonly X509Certificate[]): X509Certificate[] {
  if (isRoot(own)) return [own];
  const [issuer] = candidates
    .filter((each) => own.checkIssued(each) && own.verify(each.publicKey))
    .toSorted((a, b) => Number(isCurrent(b)) - Number(isCurrent(a)) || Date.parse(b.validTo) - Date.parse(a.validTo));
  const others = candidates.filter((each) => each !== issuer);
  return issuer ? [own, ...pathFrom(issuer, others)] : [own];
}

export function uriConstraints(certificate: X509Certificate): UriConstraints {
  const lists = children(extensionOf(certificate, "2.5.29.30"));
  const hosts = (list: number) =>
    children(lists.find(([tag]) => tag === list)).flatMap((subtree) => {
      const [name] = children(subtree);
      return name?.[0] === URI_TAG ? contents(name).toString().toLowerCase() : [];
    });
  return { permitted: hosts(0xa0), excluded: hosts(0xa1) };
}

/** A constraint binds the host whatever the scheme. One that starts with a dot stands for the subdomains (RFC 5280, 4.2.1.10). */
export function permitsUri(constraints: readonly UriConstraints[], uri: string): boolean {
  const host = uri.split("/")[2]?.toLowerCase() ?? "";
  const covers = (name: string) => (name.startsWith(".") ? host.endsWith(name) : host === name);
  return constraints.every(
    ({ permitted, excluded }) => (permitted.length === 0 || permitted.some(covers)) && !excluded.some(covers),
  );
}
