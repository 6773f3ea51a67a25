"""Playing frames through the real nodes, one at a time, so that each gets its result."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import ExitStack

from ctx_perception.errors import InputError
from ctx_perception.frame import Frame
from ctx_perception.io.files import SHARE
from ctx_perception.io.parameters import read_parameters
from ctx_perception.nodes.client import client
from ctx_perception.nodes.listener import Listener, node_command, running
from ctx_perception.nodes.player import Player
from ctx_perception.results import Result
from ctx_perception.settings import Settings

_NODES = ('detector', 'glass_segmenter', 'depth_inpainter', 'scene_parser')
_DISPLAYS = SHARE / 'config' / 'perception.rviz'
_START_SECONDS = 600
_TRIES = 5
_QUIET = ('--log-level', 'error')  # the first to be ready would warn of a silent camera


def keep_to_this_machine() -> None:
    """Put this process and its children in a ROS domain of their own, on localhost."""
    os.environ['ROS_AUTOMATIC_DISCOVERY_RANGE'] = 'LOCALHOST'
    os.environ['ROS_DOMAIN_ID'] = str(50 + os.getpid() % 50)
    os.environ.pop('ROS_STATIC_PEERS', None)


def _parameters(settings: Settings) -> list[str]:
    """ROS arguments for what was changed, less what the player has already seen to."""
    usual, played = Settings().flat(), read_parameters(SHARE / 'config' / 'played.yaml')
    changed = {k: v for k, v in settings.flat().items() if v != usual[k] and k not in played}
    return [
        w for k, v in changed.items() for w in ('-p', f'{k}:={json.dumps(v, ensure_ascii=False)}')
    ]


def through_nodes(
    frames: Iterable[Frame], settings: Settings | None = None, *, rviz: bool = False
) -> Iterator[Result]:
    """What four node processes publish for each frame. With `rviz`, it is shown there too."""
    with ExitStack() as stack:
        node = stack.enter_context(client('demo'))
        arguments = [*_QUIET, *_parameters(settings or Settings())]
        processes = [stack.enter_context(running(node_command(name, arguments))) for name in _NODES]
        player, listener = Player(node), Listener(node)

        def failed() -> bool:
            return any(process.poll() is not None for process in processes)

        node.wait(_START_SECONDS, lambda: listener.connected() or failed())
        if failed() or not player.await_listeners(len(_NODES), 30):
            raise InputError('the nodes did not start; their messages are above')
        node.wait(0.5)
        viewer = shutil.which('rviz2') if rviz and os.environ.get('DISPLAY') else None
        for index, frame in enumerate(frames):
            if viewer and not index:
                command = [viewer, '-d', str(_DISPLAYS), '-f', frame.frame_id]
                stack.enter_context(running(command, stdout=subprocess.DEVNULL))
                node.wait(20, lambda: node.count_subscribers('/inpainted/points') > 1)
            tries = (listener.result(player.publish(frame), 5) for _ in range(_TRIES))
            if (result := next(filter(None, tries), None)) is None:
                raise InputError(
                    f'the nodes gave no result for frame {index}; their messages are above'
                )
            yield result
            node.wait(0.1 if viewer else 0)
