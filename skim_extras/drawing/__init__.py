"""The pictures of `python -m skim_extras.plot`: which runs share a line, and the views."""
