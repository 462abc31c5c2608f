import { useEffect, useState } from "react";
import type { ViewfinderError } from "../common/errors.js";
import type { Attachment } from "../protocol.js";
import { useOptionalClient } from "../react/context.js";
import { Icon } from "./icon.js";
import { getErrorLabel, useLabels } from "./settings.js";

const DOWNLOAD_URL_LIFETIME_MS = 60_000;

/** An inline image or a download button. It fetches the file, because a link cannot send a token. */
export function AttachmentView({ attachment }: { attachment: Attachment }) {
  const { id, name, is_image: isImage } = attachment;
  const client = useOptionalClient();
  const labels = useLabels();
  const [imageUrl, setImageUrl] = useState("");
  const [error, setError] = useState<ViewfinderError>();

  useEffect(() => {
    if (!isImage || !client) return;
    const urlRequest = client.file(id).then(URL.createObjectURL);
    let isMounted = true;
    urlRequest.then((url) => isMounted && setImageUrl(url), setError);
    return () => {
      isMounted = false;
      urlRequest.then(URL.revokeObjectURL, () => {});
    };
  }, [client, id, isImage]);

  if (imageUrl) return <img className="vf-image" src={imageUrl} alt={name} />;
  return (
    <button
      type="button"
      className="vf-chip"
      onClick={() => client?.file(id).then((blob) => downloadBlob(blob, name), setError)}
    >
      <Icon name="paperclip" />
      {name}
      {error && `: ${getErrorLabel(error, labels)}`}
    </button>
  );
}

function downloadBlob(blob: Blob, fileName: string): void {
  // With its own media type, an HTML or SVG file could be opened as a page of this origin.
  const url = URL.createObjectURL(new Blob([blob], { type: "application/octet-stream" }));
  const link = document.createElement("a");
  link.href = url;
  link.download = fileName;
  link.click();
  setTimeout(() => URL.revokeObjectURL(url), DOWNLOAD_URL_LIFETIME_MS);
}
