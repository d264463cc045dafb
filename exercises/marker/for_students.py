"""Checks the assignments in this folder: all of them, or with --only N one."""

import argparse
import sys

from support import console

from marker import catalogue


def main() -> int:
    console.escape_what_cannot_be_shown()
    parser = argparse.ArgumentParser(description=__doc__)
    catalogue.add_options(parser)
    options = parser.parse_args()
    try:
        from marker import grade, keys  # they import torch, which takes seconds

        recorded = {number: keys.Recorded(number) for number in catalogue.chosen(options)}
        marks = grade.grade(catalogue.COURSE, recorded, options)
        print(grade.tally(marks), flush=True)
    except OSError as error:
        print(f"grade: can't go on: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return grade.status(marks)


if __name__ == "__main__":
    sys.exit(main())
