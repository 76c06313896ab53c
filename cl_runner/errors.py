"""The errors that the command line shows as a message rather than as a traceback."""


class UserError(ValueError):
    """A mistake in the settings or the input files. The message names the cause and the fix."""


class RunsFailed(RuntimeError):
    """Some runs of a sweep failed, and the others are finished. The message names their logs."""


class Diverged(ArithmeticError):
    """The loss stopped being finite."""
