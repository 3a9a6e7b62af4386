"""Each model in PyTorch, as its paper defines it. It prints the weights, scores and gradients that
tests/unit/test_gradients.c compares with:

    python3 tests/reference/models.py > tests/reference/models.txt

A line is the model, a name and the values. Weights are stored as (inputs, outputs)."""

import itertools

import torch
from torch.nn import functional

ROWS, NUMBERS, FIELDS, DIM, HIDDEN, BOTTOM, CROSS_LAYERS = 5, 2, 3, 3, (7, 5), (4,), 2

# The batch: one id with a value in each field. test_gradients.c makes the same.
KEYS = torch.tensor([[3 * f + (r * (f + 1) + f) % 3 for f in range(FIELDS)] for r in range(ROWS)])
VALUES = torch.tensor([[1 + (r + f) % 3 / 4 for f in range(FIELDS)] for r in range(ROWS)]).double()
DENSE = torch.tensor([[(r - 2) / 4 + n / 2 for n in range(NUMBERS)] for r in range(ROWS)]).double()
LABELS = torch.tensor([r % 2 for r in range(ROWS)]).double()


class Net:
    def __init__(self, table_width):
        self.weights = {}
        rows = self.weight("id_table", 3 * FIELDS, table_width)[KEYS] * VALUES[..., None]
        self.factors, self.linear_terms = rows[..., :DIM], rows[..., -1]

    def weight(self, name, *shape):
        values = torch.randint(-40, 41, shape).double() / 64  # exact in any precision
        return self.weights.setdefault(name, values.requires_grad_())

    def layer(self, name, x, units):
        return x @ self.weight(f"{name}.weight", x.shape[1], units) + self.weight(
            f"{name}.bias", units
        )

    def relu_layers(self, name, x, sizes):
        for number, units in enumerate(sizes, 1):
            x = torch.relu(self.layer(f"{name}{number}", x, units))
        return x

    def linear(self):
        return self.layer("linear", DENSE, 1)[:, 0] + self.linear_terms.sum(1)

    def pairs(self):
        v = self.factors.unbind(1)
        return sum((a * b).sum(1) for a, b in itertools.combinations(v, 2))

    def inputs(self):
        return torch.cat([self.factors.flatten(1), DENSE], 1)

    def deep(self, x):
        return self.layer("output", self.relu_layers("hidden", x, HIDDEN), 1)[:, 0]

    def dcn(self):
        """Wang et al. 2021, equation 1, with the parallel structure of its figure 1b."""
        x0 = x = self.inputs()
        for number in range(1, CROSS_LAYERS + 1):
            x = x0 * self.layer(f"cross{number}", x, x.shape[1]) + x
        final = torch.cat([x, self.relu_layers("hidden", x0, HIDDEN)], 1)
        parts = [
            self.weight("crossed.weight", x.shape[1], 1),
            self.weight("output.weight", HIDDEN[-1], 1),
        ]
        return (final @ torch.cat(parts) + self.weight("output.bias", 1))[:, 0]

    def dlrm(self):
        """Naumov et al. 2019, section 2.2."""
        bottom = self.relu_layers("bottom", DENSE, (*BOTTOM, DIM))
        vectors = torch.cat([self.factors, bottom[:, None]], 1)
        later, earlier = torch.tril_indices(FIELDS + 1, FIELDS + 1, -1)
        return self.deep(torch.cat([bottom, (vectors @ vectors.mT)[:, later, earlier]], 1))


MODELS = {
    "lr": (1, Net.linear),
    "fm": (DIM + 1, lambda net: net.linear() + net.pairs()),  # Rendle 2010
    "mlp": (DIM, lambda net: net.deep(net.inputs())),
    # Guo et al. 2017, and Cheng et al. 2016.
    "deepfm": (DIM + 1, lambda net: net.linear() + net.pairs() + net.deep(net.inputs())),
    "wide-deep": (DIM + 1, lambda net: net.linear() + net.deep(net.inputs())),
    "dcn": (DIM, Net.dcn),
    "dlrm": (DIM, Net.dlrm),
}


def main():
    torch.manual_seed(0)
    for model, (table_width, forward) in MODELS.items():
        net = Net(table_width)
        scores = forward(net)
        functional.binary_cross_entropy_with_logits(scores, LABELS, reduction="sum").backward()
        lines = {"scores": scores, **net.weights}
        lines |= {f"{name}.gradient": weight.grad for name, weight in net.weights.items()}
        for name, values in lines.items():
            print(model, name, *(f"{value:.8g}" for value in values.flatten().tolist()))


if __name__ == "__main__":
    main()
