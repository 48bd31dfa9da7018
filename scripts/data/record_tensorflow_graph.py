"""Profile a Keras network with TensorFlow, and write its cost graph (a CostGraphDef).

This needs TensorFlow, but not regal-env. The weights are random, which affects no size or shape.
Op costs are measured in microseconds on this machine, so keep it otherwise idle. The bundled
example was made with:

    python scripts/data/record_tensorflow_graph.py InceptionV3 examples/inception_v3.pb.gz
"""

import argparse
import gzip
from pathlib import Path

import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="a name in keras.applications")
    parser.add_argument("out", type=Path, help="the .pb.gz file to write")
    parser.add_argument("--batch", type=int, default=8)
    arguments = parser.parse_args()

    model = getattr(tf.keras.applications, arguments.model)(weights=None)
    shape = (arguments.batch, *model.input_shape[1:])
    inference = tf.function(lambda images: model(images, training=False))
    frozen = convert_variables_to_constants_v2(
        inference.get_concrete_function(tf.TensorSpec(shape))
    )
    feed = {frozen.inputs[0].name: np.random.default_rng(0).random(shape, dtype=np.float32)}

    # Run one op at a time, so that concurrent ops don't distort each other's times. TensorFlow
    # builds the cost model on every run after the warm-up.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=1)
    config.graph_options.build_cost_model = 1
    config.graph_options.build_cost_model_after = 3
    metadata = tf.compat.v1.RunMetadata()
    with tf.Graph().as_default():
        tf.import_graph_def(frozen.graph.as_graph_def(), name="")
        with tf.compat.v1.Session(config=config) as session:
            while not metadata.cost_graph.node:
                session.run(frozen.outputs[0].name, feed, run_metadata=metadata)
    arguments.out.write_bytes(gzip.compress(metadata.cost_graph.SerializeToString(), mtime=0))
    print(f"{len(metadata.cost_graph.node)} ops, TensorFlow {tf.__version__}")


if __name__ == "__main__":
    main()
