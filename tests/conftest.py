from test_skim import encoders, scratch  # noqa: F401 (fixtures)
