from .._errors import *  # noqa: F403
from .onnxruntime_inference_collection import *  # noqa: F403
