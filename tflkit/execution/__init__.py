"""Running finished models: on the user's data, against a reference, and against the clock."""

REPORT_FORMAT = 1
"""The version of the JSON that these commands print."""
