"""An external `opt` tool, as a step between the import and stock torch-mlir's pipelines."""
