"""What `forks` loads once."""

import contextlib

import ctx_perception.cli.app
from ctx_perception.geometry import thinning
from ctx_perception.io.decode.assembly import warm_up_decoding
from ctx_perception.pipeline import Pipeline
from ctx_perception.runtime.process import freeze_heap, prepare_threads

with contextlib.suppress(ImportError):
    import ctx_perception.nodes.engine
with contextlib.suppress(ImportError):
    import timm  # noqa: F401

    import ctx_perception.training.networks.teachers  # noqa: F401

prepare_threads()  # a pool of threads would not survive a fork
Pipeline().warm_up()
warm_up_decoding()
thinning.warm_up()
freeze_heap()
