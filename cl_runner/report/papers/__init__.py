"""Our runs beside the values that papers publish."""
