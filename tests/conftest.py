"""Configuration for every test."""

import signal


def pytest_configure():
    # A background job ignores SIGINT, and the subprocesses that tests signal would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
