import coremltools  # noqa: F401  (or each conversion would start a process to import it)
