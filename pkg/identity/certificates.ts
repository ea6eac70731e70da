import {
  createECDH,
  createPrivateKey,
  createPublicKey,
  generateKeyPair,
  generateKeyPairSync,
  hash,
  randomBytes,
  sign,
  X509Certificate,
  type KeyObject,
  type KeyPairKeyObjectResult,
} from "node:crypto";
import { promisify } from "node:util";
import type { KeyPair } from "../model/kinds/identity.ts";
import { bits, children, contents, element, objectId, octets, sequence, time, TRUE } from "./der.ts";
import {
  isCurrent,
  isRoot,
  keyIdIn,
  pathFrom,
  SUBJECT_KEY_ID,
  URI_TAG,
  uriConstraints,
  type UriConstraints,
} from "./path.ts";

/** A CA that has been checked, and can sign. */
export interface Authority {
  readonly key: KeyObject;
  /** Its name, as DER. */
  readonly subject: Buffer;
  /** Its subject key identifier, if its certificate has one. */
  readonly keyId: Buffer | undefined;
  /** The other way to tell it from a CA of the same name: its issuer and serial number, as an authority key identifier has them. */
  readonly serialId: Buffer;
  /** When the first certificate on its path ends. */
  readonly expires: number;
  readonly constraints: readonly UriConstraints[];
  readonly selfSigned: boolean;
  /** Its chain reaches a self-signed certificate. */
  readonly rooted: boolean;
  /** Its certificate and any above it, as PEM. */
  readonly chain: string;
}

/** The message never holds any of the material. */
export class CertificateError extends Error {
  /** `not-found` is for something absent, which may yet arrive. */
  readonly code: "no-certificate" | "not-found";
  /** When waiting alone will mend it. */
  readonly until: number | undefined;

  constructor(
    message: string | undefined,
    { code = "no-certificate", until }: Partial<Pick<CertificateError, "code" | "until">> = {},
  ) {
    super(message);
    this.code = code;
    this.until = until;
  }
}

// A proxy's clock may be a little behind ours.
const BACKDATE_MS = 60_000;
const [DNS_TAG, IP_TAG] = [0x82, 0x87];
const P256 = sequence(objectId("1.2.840.10045.2.1"), objectId("1.2.840.10045.3.1.7"));
const ECDSA_SHA256 = sequence(objectId("1.2.840.10045.4.3.2"));
const RSA_SHA256 = sequence(objectId("1.2.840.113549.1.1.11"), element(0x05));

const integer = (...bytes: number[]) => element(0x02, Buffer.from(bytes));

/** Returns a function that makes the extension from its value. */
function extension(id: string, isCritical = false): (value: Buffer) => Buffer {
  const head = [objectId(id), ...(isCritical ? [TRUE] : [])];
  return (value) => sequence(...head, octets(value));
}

const [constraints, keyUsage] = [extension("2.5.29.19", true), extension("2.5.29.15", true)];
const [altNames, subjectId, issuerId] = [extension("2.5.29.17"), extension(SUBJECT_KEY_ID), extension("2.5.29.35")];
const uriNames = (uris: readonly string[]) =>
  altNames(sequence(...uris.map((uri) => element(URI_TAG, Buffer.from(uri, "ascii")))));
const commonName = (name: string) =>
  sequence(element(0x31, sequence(objectId("2.5.4.3"), element(0x0c, Buffer.from(name.slice(0, 64))))));

/** The SHA-1 of the key's bits, as RFC 5280, 4.2.1.2 suggests. */
const keyIdOf = (spki: Buffer) => hash("sha1", contents(children(spki)[1] ?? spki).subarray(1), "buffer");
const spkiOf = (key: KeyObject) => key.export({ type: "spki", format: "der" });

const CA_EXTENSIONS = [constraints(sequence(TRUE)), keyUsage(bits(Buffer.from([0x06]), 1))];
const LEAF_EXTENSIONS = [
  constraints(sequence()),
  keyUsage(bits(Buffer.from([0xa0]), 5)),
  extension("2.5.29.37")(sequence(objectId("1.3.6.1.5.5.7.3.1"), objectId("1.3.6.1.5.5.7.3.2"))),
];
const WORKLOAD = commonName("Meshloom workload");

const pem = (label: string, der: Buffer) =>
  `-----BEGIN ${label}-----\n${der.toString("base64").replaceAll(/.{1,64}/g, "$&\n")}-----END ${label}-----\n`;

export const keyPem = (key: KeyObject): string => String(key.export({ type: "pkcs8", format: "pem" }));

/** A new key as PEM, and its public part as DER. */
type NewKey = { key: string; spki: Buffer };

const exported = ({ privateKey, publicKey }: KeyPairKeyObjectResult): NewKey => ({
  key: keyPem(privateKey),
  spki: spkiOf(publicKey),
});

/** OpenSSL makes the key, but we write it (RFC 5915): its own encoders cost five times as much as making it. */
function newP256Key(): NewKey {
  const ecdh = createECDH("prime256v1");
  const point = bits(ecdh.generateKeys());
  // Node leaves out leading zeros.
  const scalar = Buffer.concat([Buffer.alloc(32), ecdh.getPrivateKey()]).subarray(-32);
  const own = sequence(integer(1), octets(scalar), element(0xa1, point));
  return { key: pem("PRIVATE KEY", sequence(integer(0), P256, octets(own))), spki: sequence(P256, point) };
}

function signed(
  issuer: Pick<Authority, "key" | "subject">,
  subject: Buffer,
  spki: Buffer,
  from: number,
  until: number,
  extensions: Buffer[],
): string {
  const algorithm = issuer.key.asymmetricKeyType === "rsa" ? RSA_SHA256 : ECDSA_SHA256;
  const [version, serial] = [element(0xa0, integer(2)), integer(1, ...randomBytes(16))];
  const body = sequence(
    version,
    serial,
    algorithm,
    issuer.subject,
    sequence(time(from - BACKDATE_MS), time(until)),
    subject,
    spki,
    element(0xa3, sequence(...extensions, subjectId(octets(keyIdOf(spki))))),
  );
  return pem("CERTIFICATE", sequence(body, algorithm, bits(sign("sha256", body, issuer.key))));
}

/** A self-signed CA, with an ECDSA P-256 key unless it is given a size for RSA. */
export async function newAuthority(trustDomain: string, lifetimeSeconds: number, rsaBits?: number): Promise<KeyPair> {
  const { key, spki } =
    rsaBits === undefined
      ? newP256Key()
      : exported(await promisify(generateKeyPair)("rsa", { modulusLength: rsaBits }));
  // Two CAs of one trust domain must differ in name, or a verifier may try the wrong one.
  const [subject, now] = [commonName(`Meshloom CA ${randomBytes(8).toString("hex")}`), Date.now()];
  const extensions = [...CA_EXTENSIONS, uriNames([`spiffe://${trustDomain}`])];
  const issuer = { key: createPrivateKey(key), subject };
  return { certificate: signed(issuer, subject, spki, now, now + lifetimeSeconds * 1000, extensions), key };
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

function checkDates(certificate: X509Certificate, isOwn: boolean): void {
  if (isCurrent(certificate)) return;
  const name = isOwn ? "the CA" : `the certificate ${JSON.stringify(certificate.subject)} above the CA`;
  const [from, to] = [new Date(certificate.validFrom), new Date(certificate.validTo)];
  throw to.getTime() <= Date.now()
    ? new CertificateError(`${name} expired on ${to.toISOString()}; replace it`)
    : new CertificateError(`${name} is not valid until ${from.toISOString()}; wait, or check the clock`, {
        until: from.getTime(),
      });
}

/** `trusted` are the other certificates that verifiers have, among which its root may be. Throws `CertificateError`. */
export function loadedAuthority(pair: KeyPair, trusted: readonly X509Certificate[] = []): Authority {
  const { certificates, key } = checkedPair(pair);
  const [own, ...above] = certificates;
  const [, serial, , issuer, , subject] = children(children(own.raw)[0]);
  if (!own.ca || !serial || !issuer || !subject)
    throw new CertificateError("the certificate may not sign others; give one with CA:TRUE and keyCertSign");
  const path = pathFrom(own, [...above, ...trusted]);
  for (const certificate of path) checkDates(certificate, certificate === own);
  return {
    key,
    subject,
    keyId: keyIdIn(own),
    serialId: Buffer.concat([element(0xa1, element(0xa4, issuer)), element(0x82, contents(serial))]),
    expires: Math.min(...path.map(({ validTo }) => Date.parse(validTo))),
    constraints: path.map(uriConstraints),
    selfSigned: isRoot(own),
    rooted: certificates.filter(isCurrent).some(isRoot),
    // A verifier that is given an expired copy of a certificate may try that one.
    chain: pemOf(certificates.filter(isCurrent)),
  };
}

/** A verifier can compare key identifiers only with CAs that have one. The serial number is left out unless it is needed, since a CA that is signed again gets another. */
function authorityKeyId({ key, keyId, serialId }: Authority, bySerial: boolean): Buffer {
  const id = element(0x80, keyId ?? keyIdOf(spkiOf(createPublicKey(key))));
  return issuerId(bySerial || !keyId ? sequence(id, serialId) : sequence(id));
}

/** A workload's certificate, with a new key. It never outlives its CA. */
export function issuedCertificate(
  authority: Authority,
  uris: readonly string[],
  lifetimeSeconds: number,
  { rsa = false, bySerial = false, now = Date.now() } = {},
): KeyPair {
  const { key, spki } = rsa ? exported(generateKeyPairSync("rsa", { modulusLength: 2048 })) : newP256Key();
  const until = Math.min(Math.ceil(now / 1000 + lifetimeSeconds) * 1000, authority.expires);
  const certificate = signed(authority, WORKLOAD, spki, now, until, [
    ...LEAF_EXTENSIONS,
    authorityKeyId(authority, bySerial),
    uriNames(uris),
  ]);
  return { key, certificate: authority.selfSigned ? certificate : certificate + authority.chain };
}

/** A server's certificate for these host names, and addresses as bytes, with a new key. */
export function serverCertificate(
  authority: Authority,
  hosts: readonly (string | Uint8Array)[],
  lifetimeSeconds: number,
): KeyPair {
  const [{ key, spki }, now] = [newP256Key(), Date.now()];
  const names = hosts.map((host) => element(typeof host === "string" ? DNS_TAG : IP_TAG, Buffer.from(host)));
  const certificate = signed(authority, commonName("Meshloom"), spki, now, now + lifetimeSeconds * 1000, [
    ...LEAF_EXTENSIONS,
    authorityKeyId(authority, false),
    altNames(sequence(...names)),
  ]);
  return { key, certificate };
}
