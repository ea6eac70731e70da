import { load } from "js-yaml";
import { checkedMessage, field, z, type Message } from "../../policy/index.ts";

export const MESSAGES = {
  cluster: "envoy.config.cluster.v3.Cluster",
  listener: "envoy.config.listener.v3.Listener",
  virtualHost: "envoy.config.route.v3.VirtualHost",
  networkFilter: "envoy.config.listener.v3.Filter",
  httpFilter: "envoy.extensions.filters.network.http_connection_manager.v3.HttpFilter",
} as const;

export type Subject = keyof typeof MESSAGES;
export type Value<Of extends Subject = Subject> = Message<(typeof MESSAGES)[Of]>;

const pointer = z
  .string()
  .regex(/^(\/[^/]+)+$/, 'is not a JSON pointer to a field; write one such as "/connectTimeout"')
  .refine((path) => !/\/(__proto__|constructor|prototype)(\/|$)/.test(path), "names no field of Envoy's; correct it");

const jsonPatch = z
  .object({
    op: z.enum(["add", "remove", "replace", "move", "copy"]),
    path: pointer,
    from: pointer.optional(),
    value: z.unknown().optional(),
  })
  .superRefine(({ op, from, value }, context) => {
    const wanted = { value: op === "add" || op === "replace", from: op === "move" || op === "copy" };
    for (const [name, given] of [
      ["value", value],
      ["from", from],
    ] as const) {
      if (wanted[name] === (given !== undefined)) continue;
      const message = wanted[name] ? `is missing; ${op} needs it` : `does not go with ${op}; remove it`;
      context.addIssue({ code: "custom", path: [name], message });
    }
  });

const match = z.object({
  name: z.string().optional(),
  origin: field
    .unsupported(z.string(), "the only origins are inbound, outbound and transparent, so this matches nothing", {
      when: (origin) => !["inbound", "outbound", "transparent"].includes(origin),
    })
    .optional(),
});

const filterMatch = match.extend({ listenerName: z.string().optional(), listenerTags: field.labels.optional() });

function parsedYaml(text: string): unknown {
  // Aliases are refused, since a few lines of them can stand for gigabytes.
  const options = { maxAliases: 0 };
  try {
    return load(text, options);
  } catch {
    // Kuma's reader lets a closing bracket line up with its key, which YAML proper does not.
    return load(text.replaceAll(/^ *[\]}]/gm, " $&"), options);
  }
}

/** Throws if the text is not such a message. */
function parsedValue<Of extends Subject>(subject: Of, text: string, partial: boolean): Value<Of> {
  const value = checkedMessage(MESSAGES[subject], parsedYaml(text), { partial });
  const { name: given, typedConfig }: Value & Pick<Value<"httpFilter">, "typedConfig"> = value;
  if (!partial && !given) throw new Error("name: is required");
  // Our protos still declare it.
  if (typedConfig?.["@type"].endsWith(".filters.http.gzip.v3.Gzip"))
    throw new Error("typedConfig: Envoy has replaced the gzip filter with envoy.filters.http.compressor");
  const layer = /\.filters\.(http|network|listener|udp)\./.exec(typedConfig?.["@type"] ?? "")?.[1];
  if (layer && `${layer}Filter` !== subject) throw new Error(`typedConfig: is for a filter of the ${layer} layer`);
  return value;
}

function modification<Of extends Subject, Match extends typeof match, const Operation extends string>(
  subject: Of,
  operations: Operation[],
  matchSchema: Match,
) {
  return z
    .object({
      operation: z.enum(operations),
      match: matchSchema.optional(),
      value: z.string().optional(),
      jsonPatches: z.array(jsonPatch).optional(),
    })
    .transform((written, context) => {
      const { operation, match: matched, value: text, jsonPatches = [] } = written;
      const refuse = (path: string[], message: string) => context.addIssue({ code: "custom", path, message });
      const [patches, removes] = [operation === "Patch", operation === "Remove"];
      if (!patches && jsonPatches.length > 0) refuse(["jsonPatches"], `does not go with ${operation}; remove it`);
      if (text !== undefined && (removes || (patches && jsonPatches.length > 0)))
        refuse(["value"], `does not go with ${removes ? "Remove" : "jsonPatches"}; remove it`);
      if (text === undefined && !removes && jsonPatches.length === 0)
        refuse(["value"], `is missing; ${operation} needs it${patches ? ", or jsonPatches" : ""}`);
      if (subject.endsWith("Filter") && /Patch|Before|After/.test(operation) && !matched?.name)
        refuse(["match", "name"], `is missing; ${operation} needs the name of a filter`);
      let value: Value<Of> | undefined;
      try {
        if (text !== undefined) value = parsedValue(subject, text, patches);
      } catch (error) {
        const [problem] = (error instanceof Error ? error.message : String(error)).split("\n");
        refuse(["value"], `is not a ${subject} that Envoy accepts (${problem}); correct it`);
      }
      return { operation, match: matched, value, jsonPatches };
    })
    .optional();
}

const WHOLE = ["Add", "Remove", "Patch"] as const;
const IN_CHAIN = ["AddFirst", "AddLast", "AddBefore", "AddAfter", "Remove", "Patch"] as const;

const entry = z
  .object({
    cluster: modification("cluster", [...WHOLE], match),
    listener: modification("listener", [...WHOLE], match.extend({ tags: field.labels.optional() })),
    virtualHost: modification(
      "virtualHost",
      [...WHOLE],
      match.extend({ routeConfigurationName: z.string().optional() }),
    ),
    networkFilter: modification("networkFilter", [...IN_CHAIN], filterMatch),
    httpFilter: modification("httpFilter", [...IN_CHAIN], filterMatch),
  })
  .refine(
    (each) => Object.keys(each).length === 1,
    `needs exactly one of ${Object.keys(MESSAGES).join(", ")}; give each modification an entry of its own`,
  );

export const conf = z.object({ appendModifications: z.array(entry).optional() });

export type Entry = z.output<typeof entry>;
export type JsonPatch = z.output<typeof jsonPatch>;
