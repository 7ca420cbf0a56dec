class ExportError(ValueError):
    """The module cannot be exported so that it trains as it does in PyTorch."""
