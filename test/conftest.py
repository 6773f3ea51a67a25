import contextlib
import os

import pytest
from hypothesis import HealthCheck, settings

from ctx_perception.pipeline import Pipeline
from ctx_perception.runtime.process import keep_freed_memory
from ctx_perception.training.simulation import room

settings.register_profile(
    'seeded',
    derandomize=True,
    deadline=None,
    max_examples=150,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile('seeded')

os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
os.environ.pop('ROS_STATIC_PEERS', None)
keep_freed_memory()


@pytest.fixture(scope='session')
def shots():
    return list(room.film(3))


@pytest.fixture(scope='session')
def frames(shots):
    return [shot.frame for shot in shots]


@pytest.fixture(scope='session')
def warm():
    """Kernels are compiled into the cache once, before any child process needs them."""
    Pipeline().warm_up()


@pytest.fixture
def domain(monkeypatch, warm):
    """A ROS domain for this test and its children alone."""
    from ctx_perception.nodes.client import free_domain  # most tests run without ROS

    number, reservation = free_domain()
    monkeypatch.setenv('ROS_DOMAIN_ID', str(number))
    with reservation:
        yield


@pytest.fixture
def rig(domain, tmp_path):
    from rigs import Rig

    from ctx_perception.nodes.client import client

    with contextlib.ExitStack() as stack:
        yield Rig(stack.enter_context(client('rig')), stack, tmp_path)
