"""The files and literals that commands take inputs from, and the files that they write."""

from collections.abc import Callable

Note = Callable[[str], None]  # told of each change made to the user's data
