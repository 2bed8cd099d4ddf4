"""From a model that fails to each op at fault: a check of its ops, on its own values."""
