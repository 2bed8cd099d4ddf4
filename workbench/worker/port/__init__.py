"""The user's own compiler, as a step between the import and the wheel's pipelines."""
