import {
  createPrivateKey,
  generateKeyPair,
  generateKeyPairSync,
  randomBytes,
  sign,
  X509Certificate,
  type KeyObject,
} from "node:crypto";
import { promisify } from "node:util";
import type { KeyPair } from "../model/kinds/identity.ts";
import { bits, children, element, objectId, octets, sequence, time, TRUE } from "./der.ts";

/** A CA that has been checked, and can sign. */
export interface Authority {
  readonly key: KeyObject;
  /** Its name, as DER. */
  readonly subject: Buffer;
  readonly expires: number;
  readonly selfSigned: boolean;
  /** Its chain reaches a self-signed certificate. */
  readonly rooted: boolean;
  /** Its certificate and any above it, as PEM. */
  readonly chain: string;
}

/** The message never holds any of the material. */
export class CertificateError extends Error {}

// A proxy's clock may be a little behind ours.
const BACKDATE_MS = 60_000;
const P256 = { namedCurve: "P-256" };
const ECDSA_SHA256 = sequence(objectId("1.2.840.10045.4.3.2"));
const RSA_SHA256 = sequence(objectId("1.2.840.113549.1.1.11"), element(0x05));

const extension = (id: string, critical: boolean, value: Buffer) =>
  sequence(objectId(id), ...(critical ? [TRUE] : []), octets(value));
const constraints = (isCa: boolean) => extension("2.5.29.19", true, isCa ? sequence(TRUE) : sequence());
const uriNames = (uris: readonly string[]) =>
  extension("2.5.29.17", false, sequence(...uris.map((uri) => element(0x86, Buffer.from(uri, "ascii")))));
const commonName = (name: string) =>
  sequence(element(0x31, sequence(objectId("2.5.4.3"), element(0x0c, Buffer.from(name.slice(0, 64))))));

const CA_EXTENSIONS = [constraints(true), extension("2.5.29.15", true, bits(Buffer.from([0x06]), 1))];
const LEAF_EXTENSIONS = [
  constraints(false),
  extension("2.5.29.15", true, bits(Buffer.from([0xa0]), 5)),
  extension("2.5.29.37", false, sequence(objectId("1.3.6.1.5.5.7.3.1"), objectId("1.3.6.1.5.5.7.3.2"))),
];

const pem = (label: string, der: Buffer) =>
  `-----BEGIN ${label}-----\n${der.toString("base64").replaceAll(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;

export const keyPem = (key: KeyObject): string => String(key.export({ type: "pkcs8", format: "pem" }));

function signed(
  issuer: Pick<Authority, "key" | "subject">,
  subject: Buffer,
  publicKey: KeyObject,
  from: number,
  until: number,
  extensions: Buffer[],
): string {
  const algorithm = issuer.key.asymmetricKeyType === "rsa" ? RSA_SHA256 : ECDSA_SHA256;
  const [version, serial] = [
    element(0xa0, element(0x02, Buffer.from([2]))),
    element(0x02, Buffer.from([1]), randomBytes(16)),
  ];
  const body = sequence(
    version,
    serial,
    algorithm,
    issuer.subject,
    sequence(time(from - BACKDATE_MS), time(until)),
    subject,
    publicKey.export({ type: "spki", format: "der" }),
    element(0xa3, sequence(...extensions)),
  );
  return pem("CERTIFICATE", sequence(body, algorithm, bits(sign("sha256", body, issuer.key))));
}

/** A self-signed CA, with an ECDSA P-256 key unless it is given a size for RSA. */
export async function newAuthority(trustDomain: string, lifetimeSeconds: number, rsaBits?: number): Promise<KeyPair> {
  const generate = promisify(generateKeyPair);
  const { privateKey: key, publicKey } = await (rsaBits === undefined
    ? generate("ec", P256)
    : generate("rsa", { modulusLength: rsaBits }));
  // Two CAs of one trust domain must differ in name, or a verifier may try the wrong one.
  const [subject, now] = [commonName(`Meshloom CA ${randomBytes(8).toString("hex")}`), Date.now()];
  const extensions = [...CA_EXTENSIONS, uriNames([`spiffe://${trustDomain}`])];
  return {
    certificate: signed({ key, subject }, subject, publicKey, now, now + lifetimeSeconds * 1000, extensions),
    key: keyPem(key),
  };
}

/** The certificates in some PEM text, and nothing else that it holds. */
export function certificatesIn(text: string): [X509Certificate, ...X509Certificate[]] {
  try {
    const [first, ...rest] = (text.match(/-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----/g) ?? []).map(
      (block) => new X509Certificate(block),
    );
    if (first) return [first, ...rest];
  } catch {
    // Said below, in words that quote nothing.
  }
  throw new CertificateError("the certificate is not PEM; give the text that starts with BEGIN CERTIFICATE");
}

export const pemOf = (certificates: readonly X509Certificate[]): string => certificates.map(String).join("");

/** Throws `CertificateError` unless the key is the certificate's. */
export function checkedPair(pair: KeyPair): { certificates: ReturnType<typeof certificatesIn>; key: KeyObject } {
  const certificates = certificatesIn(pair.certificate);
  let key: KeyObject;
  try {
    key = createPrivateKey({ key: pair.key, passphrase: "" });
  } catch {
    throw new CertificateError("the key is not an unencrypted PEM private key; give one");
  }
  if (!certificates[0].checkPrivateKey(key))
    throw new CertificateError("the key is not that of the first certificate; give the matching pair");
  if (key.asymmetricKeyType !== "rsa" && key.asymmetricKeyType !== "ec")
    throw new CertificateError("the key is neither RSA nor ECDSA; use one of those");
  return { certificates, key };
}

const isRoot = (certificate: X509Certificate) => certificate.verify(certificate.publicKey);

export function loadedAuthority(pair: KeyPair): Authority {
  const { certificates, key } = checkedPair(pair);
  const [own] = certificates;
  const [, , , , , subject] = children(children(own.raw)[0]);
  if (!own.ca || !subject)
    throw new CertificateError("the certificate may not sign others; give one with CA:TRUE and keyCertSign");
  const expires = Date.parse(own.validTo);
  if (expires <= Date.now())
    throw new CertificateError(`the CA expired on ${new Date(expires).toISOString()}; replace it`);
  return {
    key,
    subject,
    expires,
    selfSigned: isRoot(own),
    rooted: certificates.some(isRoot),
    chain: pemOf(certificates),
  };
}

/** A workload's certificate, with a new key. It never outlives its CA. */
export function issuedCertificate(
  authority: Authority,
  uris: readonly string[],
  lifetimeSeconds: number,
  { rsa = false, now = Date.now() } = {},
): KeyPair {
  const { publicKey, privateKey } = rsa
    ? generateKeyPairSync("rsa", { modulusLength: 2048 })
    : generateKeyPairSync("ec", P256);
  const until = Math.min(Math.ceil(now / 1000 + lifetimeSeconds) * 1000, authority.expires);
  const certificate = signed(authority, commonName("Meshloom workload"), publicKey, now, until, [
    ...LEAF_EXTENSIONS,
    uriNames(uris),
  ]);
  return { key: keyPem(privateKey), certificate: authority.selfSigned ? certificate : certificate + authority.chain };
}
