from tests.support.file_fixtures import *  # noqa: F403
