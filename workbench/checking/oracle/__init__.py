"""From a case to a verdict: the reference, the compiled code, their comparison, and blame."""
