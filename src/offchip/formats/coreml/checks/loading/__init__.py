"""Will Core ML load the model? `run.load_findings` asks, and docs/loading.md lists the rules."""
