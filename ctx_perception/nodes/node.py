"""The four nodes, which differ only in their products."""

import functools
import threading
import time
from collections import Counter
from typing import Any

import cv2
import rclpy
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.lifecycle import LifecycleNode, TransitionCallbackReturn
from rclpy.signals import SignalHandlerOptions

from ctx_perception.errors import InputError
from ctx_perception.io.assembly import Assembler, Pair, warm_up_decoding
from ctx_perception.io.messages import OUTPUTS, read_instances
from ctx_perception.nodes import parameters
from ctx_perception.nodes.camera import CameraInput
from ctx_perception.nodes.glass_input import GlassInput
from ctx_perception.nodes.health import Health
from ctx_perception.nodes.main import leave, on_signal
from ctx_perception.nodes.messages import fill, message_class
from ctx_perception.nodes.service import NextResultService
from ctx_perception.nodes.worker import Worker
from ctx_perception.pipeline import PRODUCTS, Pipeline
from ctx_perception.settings import Settings

NODES = {
    'detector': ('detections',),
    'glass_segmenter': ('glass',),
    'depth_inpainter': ('depth',),
    'perception': PRODUCTS,
}
_SUCCESS = TransitionCallbackReturn.SUCCESS


class PerceptionNode(LifecycleNode):
    """Configuring loads the models and compiles; activating subscribes."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._products = NODES[name]
        self._takes_glass = self._products == ('depth',)
        described = ParameterDescriptor(
            description='Configure and activate at start.', read_only=True
        )
        self.autostart = self.declare_parameter('autostart', True, described).value
        self._settings = parameters.declare_settings(self)
        self.add_on_set_parameters_callback(self._on_parameters)
        self._pipeline: Pipeline | None = None
        self._camera: CameraInput | None = None
        self._glass: GlassInput | None = None
        self._outputs: dict[str, Any] = {}
        self._publishing = threading.Lock()
        self._health = Health(self)
        self._service = NextResultService(self, self._products)
        self.worker = Worker()
        steady = Clock(clock_type=ClockType.STEADY_TIME)  # runs whatever /clock does
        self.create_timer(0.25, self._watch, clock=steady)
        self.create_timer(1.0, self._report, clock=steady)

    def on_configure(self, _: Any) -> TransitionCallbackReturn:
        """Load and warm up, and advertise the outputs."""
        try:
            self._pipeline = self._load(self._settings)
        except InputError as error:
            self.get_logger().error(str(error))
            return TransitionCallbackReturn.FAILURE
        self._pipeline.warm_up()
        warm_up_decoding()
        self._outputs = {
            topic: self.create_publisher(kind, topic, 5)
            for topic, output in OUTPUTS.items()
            if output.product in self._products and (kind := message_class(output.type))
        }
        return _SUCCESS

    def on_activate(self, _: Any) -> TransitionCallbackReturn:
        """Subscribe."""
        self._glass = GlassInput(self, self._offer) if self._takes_glass else None
        self._camera = CameraInput(
            self, self._settings, self._glass.add_pair if self._glass else self._offer
        )
        topics = self._camera.assembler.topics
        self.get_logger().info(f'ready for {topics["rgb"]} and {topics["depth"]}')
        return _SUCCESS

    def on_deactivate(self, _: Any) -> TransitionCallbackReturn:
        """Unsubscribe. Nothing is published after this returns."""
        with self._publishing:
            for source in (self._camera, self._glass):
                if source:
                    source.close()
            self._camera = self._glass = None
        return _SUCCESS

    def on_cleanup(self, state: Any) -> TransitionCallbackReturn:
        """Release the models and the outputs."""
        self.on_deactivate(state)
        for publisher in self._outputs.values():
            self.destroy_publisher(publisher)
        self._pipeline, self._outputs = None, {}
        return _SUCCESS

    on_shutdown = on_cleanup

    def _load(self, settings: Settings) -> Pipeline:
        cv2.setNumThreads(settings.threads)
        return Pipeline(settings, self._products, glass_given=self._takes_glass)

    def _on_parameters(self, changes: list[Any]) -> SetParametersResult:
        before = self._settings
        try:
            after = parameters.changed(before, ((p.name, p.value) for p in changes))
            if self._pipeline and after != before:
                pipeline = self._load(after)
                pipeline.tracker, self._pipeline = self._pipeline.tracker, pipeline
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        self._settings = after
        if self._camera and (after.topics, after.camera) != (before.topics, before.camera):
            self.on_deactivate(None)
            self.on_activate(None)
        return SetParametersResult(successful=True)

    def _offer(self, pair: Pair, glass: Any = None) -> None:
        if self._camera and self._pipeline:
            job = self._pipeline, self._camera.assembler, pair, glass, time.monotonic()
            self.worker.offer(functools.partial(self._process, *job))

    def _process(
        self, pipeline: Pipeline, assembler: Assembler, pair: Pair, glass: Any, arrival: float
    ) -> None:
        try:
            result = pipeline(assembler.decode(pair), read_instances(glass) if glass else None)
            with self._publishing:
                for topic, publisher in self._outputs.items() if self._camera else ():
                    if publisher.get_subscription_count():
                        publisher.publish(
                            fill(publisher.msg_type(), OUTPUTS[topic].describe(result))
                        )
            self._service.offer(arrival, result)
            self._health.succeeded(arrival, pair.stamp)
        except Exception as error:  # no frame may take the node down
            self._health.failed(str(error) if isinstance(error, InputError) else repr(error))

    def _problems(self) -> list[str]:
        if not self._camera:
            return ['the node is not active: configure and activate it']
        return self._camera.problems() + (self._glass.problems() if self._glass else [])

    def _watch(self) -> None:
        if self._camera:
            self._camera.follow()

    def _report(self) -> None:
        problems, camera = self._problems(), self._camera
        drops = {
            'dropped_frames': self.worker.dropped,
            'unpaired_images': camera.assembler.pairer.unpaired if camera else 0,
        }
        self._health.report(problems, camera.counts if camera else Counter(), drops)
        self._service.expire('; '.join(problems + self._health.errors()) or 'no frame came')


def spin(name: str) -> None:
    """Run a node until a signal comes."""
    if name not in NODES:
        raise InputError(f'there is no such node; choose from {", ".join(NODES)}')
    try:
        rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    except Exception as error:  # rclpy's argument errors share no narrower base
        raise InputError(' '.join(str(error).split())) from error
    node, executor = PerceptionNode(name), SingleThreadedExecutor()

    def close(status: int = 0) -> None:
        on_signal(lambda: None)
        node.worker.stop()
        # Fast DDS gives back its shared memory only once every handle on the node is gone.
        executor.shutdown()
        node._state_machine.destroy_when_not_in_use()
        node.destroy_node()
        node.context.try_shutdown()
        node.context.destroy()
        leave(status)

    on_signal(close)
    if node.autostart:
        if node.trigger_configure() != _SUCCESS:
            close(1)
        node.trigger_activate()
    # From here a signal only asks: the executor may be holding what `close` needs.
    stopping: list[bool] = []
    on_signal(lambda: stopping.append(True))
    executor.add_node(node)
    while not stopping:
        executor.spin_once()
    close()
