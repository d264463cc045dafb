"""The package's tests, and those of skim.py that go beyond test_skim.py."""
