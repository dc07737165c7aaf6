"""TensorFlow Probability's splines, with hepgamma's architecture: four couplings on the unit square."""

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from budget import race

BINS = 24
layers = tf_keras.layers
networks = [
    tf_keras.Sequential(
        [
            layers.Dense(32, "tanh", input_shape=(1,)),
            layers.Dense(32, "swish"),
            layers.Dense(3 * BINS - 1, kernel_initializer="zeros"),
        ]
    )
    for _ in range(4)
]
adam = tf_keras.optimizers.Adam()


def spline(network, condition):
    widths, heights, slopes = tf.split(0.3 * network(10 * (2 * condition[:, None] - 1)), [BINS, BINS, -1], axis=-1)
    sizes = (1e-3 + (1 - 1e-3 * BINS) * tf.nn.softmax(raw) for raw in (widths, heights))
    return tfp.bijectors.RationalQuadraticSpline(*sizes, 1e-3 + tf.nn.softplus(slopes + 0.54), range_min=0)


def log_prob(points):
    (moved, kept), total = tf.unstack(points, axis=1), 0
    for network in networks:
        bijector = spline(network, kept)
        total += bijector.forward_log_det_jacobian(moved)
        moved, kept = kept, bijector.forward(moved)
    return total


@tf.function(jit_compile=True)
def from_base(points):
    kept, moved = tf.unstack(points, axis=1)
    for network in networks[::-1]:
        kept, moved = spline(network, kept).inverse(moved), kept
    return tf.stack([kept, moved], axis=1)


@tf.function  # under XLA, the gradient of TFP's splines is a hundred times slower
def descend(batch):
    weights = [weight for network in networks for weight in network.trainable_variables]
    with tf.GradientTape() as tape:
        loss = -tf.reduce_mean(log_prob(batch))
    adam.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))


def step(batch, rate):
    adam.learning_rate.assign(rate)
    descend(batch)


race(
    step,
    tf.function(log_prob, jit_compile=True),
    lambda count: from_base(np.random.default_rng().random((count, 2), np.float32)),
    4096,
    0.02,
)
