"""Questions over many modules: steps, metrics, passes, history."""
