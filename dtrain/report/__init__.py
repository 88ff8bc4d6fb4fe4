"""Shows a run as an HTML page or as TensorBoard events. It only reads workspaces."""
