"""The exception for errors that the user can correct."""


class CheatcodeError(Exception):
    """Invalid input or a missing dependency. Commands print its message without a traceback."""
