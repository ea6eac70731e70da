import protobuf from "protobufjs";

/**
 * Puts the options that we act on under plain names, in freshly parsed .proto files, and drops the rest.
 * `Root.toJSON()` would flatten the validation rules, and lose their lists.
 */
export function keepOptions(object: protobuf.ReflectionObject): void {
  if (object instanceof protobuf.Namespace) object.nestedArray.forEach(keepOptions);
  if (!(object instanceof protobuf.Type)) return;
  for (const field of object.fieldsArray) {
    const found = (field.parsedOptions ?? []).flatMap((option): unknown => option["(validate.rules)"] ?? []);
    const rules: unknown = found.length > 0 ? Object.assign({}, ...found) : undefined;
    const { proto3_optional, json_name, packed, features, ...others } = field.options ?? {};
    const sensitive = others["(udpa.annotations.sensitive)"] ?? others["(xds.annotations.v3.sensitive)"];
    field.options = { rules, sensitive, proto3_optional, json_name, packed, features };
  }
  for (const oneof of object.oneofsArray) oneof.options = { needed: oneof.options?.["(validate.required)"] };
}
