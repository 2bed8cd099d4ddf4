"""From a torch function to torch-dialect IR. The private tracing APIs of torch stay in here."""
