"""Components, hooks and state. Rendering a tree produces a frame."""
