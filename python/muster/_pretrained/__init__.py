"""What the `muster` command runs for a job with `model.pretrained`."""


class JobError(Exception):
    """A fault in the user's job or files, which the message explains without a traceback."""
