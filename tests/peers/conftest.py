"""The reference is TensorFlow's own kernels, whatever the CPU.

On some CPUs TensorFlow swaps in oneDNN's, which refuse other inputs, with other codes, and answer a filter larger than
its image with uninitialised memory. The setting is read once, so it has to come before any test imports TensorFlow.
"""

import os

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
