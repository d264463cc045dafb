from skim_extras.tests.helpers import encoders, scratch  # noqa: F401 (fixtures)
