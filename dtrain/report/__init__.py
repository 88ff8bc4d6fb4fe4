"""Shows a run to people: as one page, or as TensorBoard events. It only reads workspaces."""
