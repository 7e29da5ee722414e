"""Fine-tune an imported Keras classifier to tell bright images from dark ones, and export it.

usage: python examples/fine_tune.py TARGET
"""

import sys
from pathlib import Path

import numpy as np

import graphferry

MODEL = Path(__file__).parent.parent / "fixtures/keras_cnn/saved_model"
STEPS, RATE = 40, 0.1


def with_loss(model: graphferry.Graph) -> graphferry.Graph:
    """A copy of the model that also takes labels, and gives their mean cross-entropy."""
    graph = model.copy()
    with graphferry.Builder(graph) as b:
        labels = b.input("labels", np.int64, [None])
        b.output("loss", b.NegativeLogLikelihoodLoss(b.Log(graph.outputs[0]), labels))
    return graph


def main(target: str) -> None:
    rng = np.random.default_rng(0)
    labels = np.arange(16) % 2
    images = rng.normal(2 * labels - 1, 1, (3, 8, 8, 16)).T.astype(np.float32)
    feeds = {"image": images, "labels": labels}

    model = graphferry.import_graph(MODEL)
    names = [name for name in model.weights if name.endswith(("/kernel", "/bias"))]
    gradients = graphferry.grad(with_loss(model), of="loss", wrt=names)
    print("loss before:", graphferry.run(with_loss(model), feeds)["loss"])

    for _ in range(STEPS):
        for name, slope in zip(names, graphferry.run(gradients, feeds).values(), strict=True):
            gradients.weights[name] -= RATE * slope

    model.weights.update(gradients.weights)
    print("loss after:", graphferry.run(with_loss(model), feeds)["loss"])
    graphferry.export_graph(model, target)


if __name__ == "__main__":
    main(sys.argv[1])
