"""Ray probes outside addresses as it starts, so these tests need a network with only loopback."""

import psutil
import pytest


@pytest.fixture(scope="session", autouse=True)
def require_loopback_only():
    if [name for name, interface in psutil.net_if_stats().items() if interface.isup] != ["lo"]:
        pytest.fail("run these tests in a network namespace with only loopback: see docs/ray.md")


@pytest.fixture(scope="session")
def bucket():
    """A bucket on a moto server, whose address child processes inherit in the environment."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        patch.setenv("AWS_ACCESS_KEY_ID", "testing")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield boto3.resource("s3").create_bucket(Bucket="data")
    server.stop()
