"""Every error that fastmr raises. A message gives the cause and, where there is one, the cure."""


class Error(Exception):
    """The base of all fastmr errors."""


class UsageError(Error):
    """The job, an option or the output folder cannot be used as given."""


class OutputExists(UsageError):
    """The output folder holds something, and the run was not told to replace it."""


class InputError(Error):
    """The input is missing, or is not what its format expects."""


class UnreadableInput(InputError):
    """This host lacks an input file, or may not read it. Another host may be able to."""


class JobError(Error):
    """The job started and could not finish."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, raised so that it unwinds as Ctrl-C does. The hosts keep their finished work for a resumed run."""


class CorruptError(Error):
    """Data in the engine's block format is damaged or cut short. `source` is the map that wrote it, or -1."""

    def __init__(self, message: str, source: int = -1) -> None:
        super().__init__(message)
        self.source = source
