class ExportError(ValueError):
    """The module cannot be exported so that it trains as it does in PyTorch."""


class Error(RuntimeError):
    """Muster has refused a job or a call, or could not be reached.

    Attributes:
        code: The name of gRPC's status code, such as "NOT_FOUND", if the error came from a call.
    """

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code


class JobError(Error):
    """A job has ended without a result.

    Attributes:
        job: Its name.
        state: "FAILED" or "CANCELLED".
        message: Why it failed, as `muster status` shows it.
    """

    def __init__(self, job: str, state: str, message: str) -> None:
        ending = "was cancelled" if state == "CANCELLED" else f"failed: {message}"
        super().__init__(f"job {job} {ending}")
        self.job = job
        self.state = state
        self.message = message

    def __reduce__(self) -> tuple[type["JobError"], tuple[str, str, str]]:
        return type(self), (self.job, self.state, self.message)
