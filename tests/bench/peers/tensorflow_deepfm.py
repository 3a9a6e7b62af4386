"""DeepFM in TensorFlow: in one process, or under ParameterServerStrategy with one worker.

Only distinct ids are looked up, the optimizer is the fused raw operation, and a call runs many
steps. TensorFlow's servers listen on every interface, so give --server a network namespace that has
only loopback. --bf16 is for the hidden layers, whose weights stay in f32.
"""

import argparse
import itertools
import multiprocessing
import os
import pathlib
import sys

import numpy as np
import stopwatch
import tensorflow as tf
from click_log import (
    ACCUMULATOR,
    BATCH,
    FACTOR_LIMIT,
    FACTORS,
    FIELDS,
    NUMBERS,
    RATE,
    ROW,
    log_odds,
)

STEPS_A_CALL = 10
CLUSTER = tf.train.ClusterSpec({"ps": ["127.0.0.1:7001"], "worker": ["127.0.0.1:7002"]})


class DeepFM:
    def __init__(self, rows, hidden, seed, precision):
        self.precision = precision
        dice = np.random.default_rng(seed)
        table = np.zeros((int(rows["total"]), ROW), np.float32)
        table[:-1, :FACTORS] = dice.uniform(-FACTOR_LIMIT, FACTOR_LIMIT, (len(table) - 1, FACTORS))
        starts = [table, np.zeros((NUMBERS, 1)), [log_odds(rows)]]
        for inputs, outputs in itertools.pairwise([FIELDS * FACTORS + NUMBERS, *hidden, 1]):
            starts += [dice.uniform(-1, 1, (inputs, outputs)) / inputs**0.5, np.zeros(outputs)]
        self.table, *self.dense = (tf.Variable(np.float32(it)) for it in starts)
        self.table_squares, *self.squares = (
            tf.Variable(np.full_like(it, ACCUMULATOR, np.float32)) for it in starts
        )

    def loss(self, rows, numbers, labels):
        linear, bias, *layers = self.dense
        factors, weights = tf.split(tf.reshape(rows, [-1, FIELDS, ROW]), [FACTORS, 1], axis=2)
        pairs = tf.square(tf.reduce_sum(factors, 1)) - tf.reduce_sum(tf.square(factors), 1)
        inputs = [tf.reshape(factors, [-1, FIELDS * FACTORS]), numbers]
        x = tf.concat([tf.cast(it, self.precision) for it in inputs], axis=1)
        layers = [tf.cast(it, self.precision) for it in layers]
        for at in range(0, len(layers), 2):
            x = tf.nn.bias_add((tf.nn.relu(x) if at else x) @ layers[at], layers[at + 1])
        x = tf.cast(x, tf.float32)
        x += tf.reduce_sum(pairs, 1, keepdims=True) / 2 + tf.reduce_sum(weights, 1)
        scores = x + numbers @ linear + bias
        return tf.reduce_mean(tf.nn.sigmoid_cross_entropy_with_logits(labels, scores))

    def step(self, ids, numbers, labels):
        keys, places = tf.unique(tf.reshape(ids, [-1]))
        rows = tf.gather(self.table, keys)
        with tf.GradientTape() as tape:
            tape.watch(rows)
            loss = self.loss(tf.gather(rows, places), numbers, labels)
        of_rows, *slopes = tape.gradient(loss, [rows, *self.dense])
        tf.raw_ops.ResourceSparseApplyAdagrad(
            var=self.table.handle,
            accum=self.table_squares.handle,
            lr=RATE,
            grad=tf.convert_to_tensor(of_rows),
            indices=keys,
        )
        for weight, squares, slope in zip(self.dense, self.squares, slopes, strict=True):
            tf.raw_ops.ResourceApplyAdagrad(
                var=weight.handle, accum=squares.handle, lr=RATE, grad=slope
            )


def train(args):
    strategy = tf.distribute.get_strategy()
    if args.server:
        resolver = tf.distribute.cluster_resolver.SimpleClusterResolver(CLUSTER, rpc_layer="grpc")
        strategy = tf.distribute.ParameterServerStrategy(resolver)
    rows, held_out = (np.load(args.rows / f"{name}.npz") for name in ("train", "eval"))
    with strategy.scope():
        model = DeepFM(rows, args.hidden, args.seed, tf.bfloat16 if args.bf16 else tf.float32)
    count = len(rows["y"]) // BATCH
    columns = tuple(rows[name].reshape(count, BATCH, -1) for name in ("ids", "num", "y"))

    def dataset():
        return tf.data.Dataset.from_tensor_slices(columns)

    @tf.function
    def steps(batches):
        for _ in tf.range(STEPS_A_CALL):
            model.step(*next(batches))

    if args.server:
        coordinator = tf.distribute.coordinator.ClusterCoordinator(strategy)
        source = iter(coordinator.create_per_worker_dataset(dataset))
    else:
        source = iter(dataset())

    def run(calls):
        for _ in range(calls):
            coordinator.schedule(steps, (source,)) if args.server else steps(source)
        if args.server:
            coordinator.join()

    rest = count // STEPS_A_CALL - 1
    rate = stopwatch.rate_of(run, [1, rest], warm_up=1) * rest * STEPS_A_CALL * BATCH
    table, losses = model.table.numpy(), []
    parts = (np.split(held_out[name], 20) for name in ("ids", "num", "y"))
    for ids, numbers, labels in zip(*parts, strict=True):
        losses.append(float(model.loss(table[ids], numbers, labels[:, None])))
    stopwatch.report(figure=rate, loss=np.mean(losses))


def serve(role):
    tf.distribute.Server(CLUSTER, job_name=role, task_index=0, protocol="grpc").join()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=pathlib.Path, help="a folder from click_log.py")
    parser.add_argument("--hidden", type=int, nargs="+", default=[64, 32])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--server", action="store_true")
    parser.add_argument("--bf16", action="store_true")
    args = parser.parse_args()
    forking = multiprocessing.get_context("fork")
    helpers = [forking.Process(target=serve, args=[it]) for it in CLUSTER.jobs if args.server]
    for helper in helpers:
        helper.start()
    try:
        train(args)
    except Exception as error:
        sys.excepthook(type(error), error, error.__traceback__)
        status = 1
    else:
        status = 0
    for helper in helpers:
        helper.kill()
        helper.join()
    os._exit(status)  # a coordinator would wait for its cluster to come back


if __name__ == "__main__":
    main()
