"""The exception types of jaxlevel."""


class InputError(ValueError):
    """The data or the settings cannot be used. The message names the cause and the remedy."""


class ConvergenceError(RuntimeError):
    """A sampler failed its convergence checks.

    Attributes:
        posterior: The posterior of the failed run, for diagnosis only.
    """

    def __init__(self, message: str, posterior: object = None) -> None:
        super().__init__(message)
        self.posterior = posterior
