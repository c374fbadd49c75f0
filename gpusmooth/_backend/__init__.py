"""Where work runs: array namespaces, devices and threads."""
