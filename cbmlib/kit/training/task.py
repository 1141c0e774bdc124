from cbmlib.kit.training.interface import Outcome, Task
from cbmlib.kit.training.streams import stream_generator

__all__ = ["Outcome", "Task", "stream_generator"]
