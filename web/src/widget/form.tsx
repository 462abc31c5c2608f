import { useState } from "react";
import { toSentenceCase } from "../client/activity.js";
import { coerceFields, getRequiredFields } from "../page/fields.js";
import type { JsonSchema, Values } from "../page/schema.js";
import { CardButtons } from "./card-buttons.js";
import { useLabels } from "./settings.js";

export interface SchemaFormProps {
  title: string;
  schema: JsonSchema;
  /** The values of the fields that the user has not edited. */
  values?: Values;
  error?: string | null;
  disabled?: boolean;
  onSubmit: (values: Values) => void;
  onCancel: () => void;
}

/** The `type` of an `<input>`, by the field's `format` or `type`. */
const INPUT_TYPES: Record<string, string> = {
  number: "number",
  integer: "number",
  email: "email",
  date: "date",
  uri: "url",
};

/** A form for a flat JSON Schema. A field with `requiredWhen` is shown only while it is required. */
export function SchemaForm({ title, schema, error, disabled, ...props }: SchemaFormProps) {
  const labels = useLabels();
  const [editedValues, setEditedValues] = useState<Values>({});
  const fields = Object.entries(schema.properties ?? {});
  const values = Object.fromEntries(
    fields.map(([name, field]) => [
      name,
      editedValues[name] ?? props.values?.[name] ?? field.default ?? "",
    ]),
  );
  const requiredNames = getRequiredFields(schema, values);
  const visibleFields = fields.filter(
    ([name, field]) => !field.requiredWhen || requiredNames.includes(name),
  );

  function submitValues() {
    const filledEntries = visibleFields
      .filter(([name]) => values[name] !== "")
      .map(([name, field]) => [name, splitListValue(values[name], field)]);
    props.onSubmit(coerceFields(schema, Object.fromEntries(filledEntries)));
  }

  return (
    <form
      className="vf-card"
      aria-label={title}
      onSubmit={(event) => {
        event.preventDefault();
        submitValues();
      }}
    >
      <strong>{title}</strong>
      {visibleFields.map(([name, field]) => (
        <FormField
          key={name}
          name={name}
          schema={field}
          value={`${values[name]}`}
          required={requiredNames.includes(name)}
          onChange={(event) =>
            setEditedValues({ ...editedValues, [name]: event.currentTarget.value })
          }
        />
      ))}
      {error && (
        <div className="vf-alert" role="alert">
          {error}
        </div>
      )}
      <CardButtons
        cancelLabel={labels.cancel}
        confirmLabel={labels.submit}
        disabled={disabled}
        onCancel={props.onCancel}
      />
    </form>
  );
}

/** Split the text of an array field at commas. Any other value is returned unchanged. */
function splitListValue(value: unknown, field: JsonSchema): unknown {
  const isListText = field.type === "array" && typeof value === "string";
  return isListText ? value.trim().split(/\s*,\s*/) : value;
}

interface FormFieldProps {
  name: string;
  schema: JsonSchema;
  value: string;
  required: boolean;
  onChange: (event: { currentTarget: { value: string } }) => void;
}

function FormField({ name, schema, ...controlProps }: FormFieldProps) {
  const labels = useLabels();
  const { type, title, description, format, minimum, maximum } = schema;
  const options =
    type === "boolean"
      ? Object.entries({ true: labels.yes, false: labels.no })
      : schema.enum?.map((value) => [`${value}`, `${value}`]);
  return (
    // biome-ignore lint/a11y/noLabelWithoutControl: both branches render a control.
    <label className="vf-field">
      {`${title ?? toSentenceCase(name)}`}
      {options ? (
        <select {...controlProps}>
          <option />
          {options.map(([value, text]) => (
            <option key={value} value={value}>
              {text}
            </option>
          ))}
        </select>
      ) : (
        <input
          {...controlProps}
          type={INPUT_TYPES[`${format ?? type}`] ?? "text"}
          step={type === "number" ? "any" : undefined}
          min={minimum as number}
          max={maximum as number}
        />
      )}
      {description && <span className="vf-note">{description}</span>}
    </label>
  );
}
