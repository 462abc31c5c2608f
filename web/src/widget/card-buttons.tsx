interface CardButtonsProps {
  confirmLabel: string;
  cancelLabel: string;
  disabled?: boolean;
  /** If this is omitted, the confirm button submits the enclosing form. */
  onConfirm?: () => void;
  onCancel: () => void;
}

/** The cancel and confirm buttons at the bottom of a card. */
export function CardButtons(props: CardButtonsProps) {
  const { confirmLabel, cancelLabel, disabled, onConfirm, onCancel } = props;
  return (
    <div className="vf-row vf-end">
      <button type="button" className="vf-button" disabled={disabled} onClick={onCancel}>
        {cancelLabel}
      </button>
      <button
        type={onConfirm ? "button" : "submit"}
        className="vf-button vf-primary"
        disabled={disabled}
        onClick={onConfirm}
      >
        {confirmLabel}
      </button>
    </div>
  );
}
