"""AMD Ryzen AI: DynamicDispatch models, read, run, reported on and made."""
