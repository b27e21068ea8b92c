"""From what a user names to the files of one model: on disk, in a zip, or on the Hub."""
