"""What does the activation function change, and why have one at all?

The figure shows each function and its derivative, the gradient that reaches each layer of a deep,
untrained network, and a trained network with no activation, which reduces to a single matrix.
"""

import jax
import numpy as np

import zoo
from zoo import Lab, nn, plots, run_experiment

LINES = {"sigmoid": "-.", "tanh": "--", "relu": "-", "leaky-relu": "k:"}


def experiment(lab: Lab) -> None:
    lab.uses("digits, built in, for the gradients; the flower for the linear network")
    figure, axes = plots.figure(2, 2, (9.5, 6.6))
    draw_functions(*axes[0])
    compare_gradient_norms(lab, axes[1, 0])
    collapse_linear_layers(lab, axes[1, 1])
    lab.save(figure)


def draw_functions(values: plots.Axes, slopes: plots.Axes) -> None:
    z = np.linspace(-4, 4, 801)
    for name, line in LINES.items():
        values.plot(z, nn.ACTIVATIONS[name].g(z), line, label=name, linewidth=2)
        slopes.plot(z, nn.ACTIVATIONS[name].g_prime(z), line, label=name, linewidth=2)
    values.set(xlabel="z", ylabel="g(z)", ylim=(-1.2, 2.2), title="Activations")
    slopes.set(xlabel="z", ylabel="g′(z)", title="Their derivatives")
    values.legend()


def compare_gradient_norms(lab: Lab, ax: plots.Axes) -> None:
    digits, depth = zoo.read("digits"), lab.size(8, 12, 30)
    X, Y = (digits.x.T - digits.x.mean()) / digits.x.std(), np.eye(10)[:, digits.y]
    sizes = {"layer": range(1, depth + 1)}
    for name, line in LINES.items():
        net = nn.deep([64] * depth + [10], name)
        _, gradients = jax.jit(nn.cost_and_gradients)(nn.init(net, seed=0), net, X, Y)
        sizes[name] = [float(np.linalg.norm(gradients[f"W{l}"])) for l in net.layers]
        ax.semilogy(sizes["layer"], sizes[name], line, label=name, linewidth=2)
    ax.set(xlabel="layer", ylabel="‖dW‖", title="Gradient size before training")
    ax.legend()

    table = lab.table("Size of dW", sizes)
    ratios = table.iloc[0] / table.iloc[-1]
    lab.claim(
        "Gradients vanish through sigmoid layers, and not through ReLUs.",
        ratios.sigmoid < 0.01 < ratios.relu,
        f"The ratio of the gradient norm in layer 1 to that in layer {depth} is "
        f"{', '.join(f'{ratio:.2g} for {name}' for name, ratio in ratios.items())}.",
    )


def collapse_linear_layers(lab: Lab, ax: plots.Axes) -> None:
    flower = zoo.read("flower")
    options = {"recipe": "textbook", "lr": 0.05, "steps": 2000, "dtype": "float64"}
    deep = zoo.train(flower, hidden=[16, 16, 16], activation="linear", **options)
    logistic = zoo.train(flower, model="logistic", **options)

    params, W, b = deep.model.params, np.eye(2), np.zeros((2, 1))
    for l in deep.model.net.layers:
        W, b = params[f"W{l}"] @ W, params[f"W{l}"] @ b + params[f"b{l}"]
    one_layer = 1 / (1 + np.exp(-(W @ flower.x.T + b)))
    gap = np.abs(one_layer[0] - deep.model.probabilities(flower)[:, 1]).max()

    direct = np.append(logistic.model.params["W1"], logistic.model.params["b1"])
    columns = {
        "parameter": ["w1", "w2", "b"],
        "multiplied out": np.append(W, b),
        "logistic": direct,
    }
    lab.table("Four linear layers against logistic regression", columns)
    cost, logistic_cost = deep.scores["train"]["cost"], logistic.scores["train"]["cost"]
    lab.claim(
        "Without an activation, more layers add nothing.",
        gap < 1e-10 and cost > logistic_cost - 1e-4,
        f"The {deep.model.net.parameter_count} parameters of four linear layers reduce to 3, "
        f"with outputs that match to {gap:.0e}. The cost is {cost:.4f}, and logistic regression's "
        f"is {logistic_cost:.4f}.",
    )
    plots.decision_boundary(ax, deep.model, flower)
    ax.set_title("Four linear layers, trained")


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
