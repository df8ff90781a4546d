"""The runtime of a runner whose container has an image."""

from contextlib import AbstractContextManager

from mohair.runner.runtime import Invocation, ProcessRuntime
from mohair.system import image_root


class ImageRuntime(ProcessRuntime):
    """Starts plain processes that have the image of this sandbox as their root."""

    def start(self, invocation: Invocation, stdout: int, stderr: int) -> int:
        with image_root.inside():
            return super().start(invocation, stdout, stderr)

    def seeing_files(self) -> AbstractContextManager[None]:
        return image_root.inside()
