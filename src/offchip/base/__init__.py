"""What every layer needs: limits, the origins of ops, and reading and writing files."""
