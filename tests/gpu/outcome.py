"""A check is a function without arguments. It passes by returning what it found, in words, and it
fails by raising any exception but this one."""


class Skipped(Exception):
    """The check cannot be made here, for the reason given."""
