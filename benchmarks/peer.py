"""Convert SOURCE to OUT with TFLiteConverter at its defaults, as a user's own script would."""

import sys
from pathlib import Path

import tensorflow as tf


def main() -> None:
    source, output = map(Path, sys.argv[1:])
    if source.is_dir():
        converter = tf.lite.TFLiteConverter.from_saved_model(str(source))
    else:
        converter = tf.lite.TFLiteConverter.from_keras_model(tf.keras.models.load_model(source, compile=False))
    output.write_bytes(converter.convert())


if __name__ == "__main__":
    main()
