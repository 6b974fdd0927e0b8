import os

# TensorFlow turns oneDNN on by the kind of processor, and the answers must not depend on that.
os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
