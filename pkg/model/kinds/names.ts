// The kinds behind services' host names and virtual IPs.
import { z } from "zod";
import { labels, unsupported } from "../fields.ts";
import { LABELS, SYSTEM_NAMESPACE, type Kind } from "../resource.ts";
import { isSimpleTemplate, sampleOf, templateAdvice } from "../template.ts";

const VARIABLES = ["Name", "DisplayName", "Namespace", "Mesh", "Zone"];
const DNS_NAME = /^(?![\d.]+$)([a-z\d_][a-z\d_-]{0,62}\.)*[a-z\d_][a-z\d_-]{0,62}(?<!-)$/;

/** In lower case, and with no dot at the end. */
export const isDnsName = (name: string): boolean => name.length <= 253 && DNS_NAME.test(name);

function checkTemplate(text: string, context: z.RefinementCtx): void {
  const sample = sampleOf(text, VARIABLES);
  if (typeof sample !== "string" && isSimpleTemplate(text)) context.addIssue(templateAdvice(VARIABLES));
  if (typeof sample === "string" && !isDnsName(sample))
    context.addIssue("does not come to a DNS name in lower case; write one such as '{{ .DisplayName }}.internal'");
}

const template = unsupported(
  z.string().max(1000, { abort: true }).superRefine(checkTemplate),
  'of Go\'s templates, only variables and label "KEY" are supported',
  { when: (text) => !isSimpleTemplate(text) },
);

const byLabels = z.object({ matchLabels: labels.optional() });

const hostnameGenerator = z.object({
  selector: z
    .object({
      meshService: byLabels.optional(),
      meshExternalService: byLabels.optional(),
      meshMultiZoneService: unsupported(byLabels, "multi-zone services are not supported").optional(),
    })
    .refine(
      (selector) => Object.keys(selector).length === 1,
      "must select one kind of service; write exactly one of meshService and meshExternalService",
    ),
  template,
  extension: unsupported(z.looseObject({}), "extensions are not supported").optional(),
});

export type HostnameGeneratorSpec = z.output<typeof hostnameGenerator>;

/** It is in no mesh, and names the services of them all. */
export const HOSTNAME_GENERATOR: Kind<HostnameGeneratorSpec> = {
  name: "HostnameGenerator",
  schema: hostnameGenerator,
  // Otherwise a tenant could point any host name, for every caller, at a service of its own.
  kubernetesLabels(_, meta) {
    if ((meta.labels[LABELS.namespace] ?? SYSTEM_NAMESPACE) === SYSTEM_NAMESPACE) return { labels: {} };
    const message = `is not ${SYSTEM_NAMESPACE}, the only namespace that may name services, so this is ignored; move it there`;
    return {
      finding: { severity: "warning", code: "no-effect", path: ["metadata", "namespace"], inDocument: true, message },
    };
  },
};

/**
 * The ids of the services that hold the addresses of a block, if those are not what their names alone would give them.
 * It is named after the block's first address. Only the control plane writes it.
 */
export const ADDRESS_BLOCK: Kind<(string | null)[]> = { name: "AddressBlock", schema: z.array(z.string().nullable()) };
