"""Can a transformer learn to write with hand-derived gradients only?

Two causal blocks predict the next character of the language reference that comes with Python.
The model is trained twice in float32 from the same weights and batches: once with each layer's own
`backward`, and once with `jax.grad`.
"""

import re
from pydoc_data.topics import topics

import jax
import numpy as np

import zoo
from zoo import Lab, layers, plots, run_experiment

ALPHABET = " .,abcdefghijklmnopqrstuvwxyz"
CONTEXT, WIDTH, HEADS = 32, 48, 4
MODEL = layers.chain(
    layers.embedding(len(ALPHABET), WIDTH),
    layers.positions(CONTEXT, WIDTH),
    layers.transformer_block(WIDTH, HEADS, causal=True),
    layers.transformer_block(WIDTH, HEADS, causal=True),
    layers.layer_norm(WIDTH),
    layers.dense(WIDTH, len(ALPHABET)),
)


def encode(text: str) -> np.ndarray:
    return np.array([ALPHABET.index(c) for c in re.sub("[^a-z.,]+", " ", text.lower())])


def windows(tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cuts the text into rows, each with the next character as the target at every position."""
    end = (len(tokens) - 1) // CONTEXT * CONTEXT
    return tokens[:end].reshape(-1, CONTEXT), tokens[1 : end + 1].reshape(-1, CONTEXT)


def bigram_cost(train: np.ndarray, validation: np.ndarray) -> float:
    """The cost of predicting each character from counts of what follows the previous one."""
    counts = np.ones((len(ALPHABET), len(ALPHABET)))
    np.add.at(counts, (train[:-1], train[1:]), 1)
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    return -np.log(probabilities[validation[:-1], validation[1:]]).mean()


def write(params: list, prompt: str, length: int) -> str:
    predict = jax.jit(lambda tokens: MODEL.forward(params, tokens[None], None)[0][0, -1])
    tokens, random = list(encode(prompt)), np.random.default_rng(0)
    for _ in range(length):
        logits = np.asarray(predict(np.array(tokens[-CONTEXT:])))
        tokens.append(np.argmax(logits + 0.5 * random.gumbel(size=len(logits))))  # temperature 0.5
    return "".join(ALPHABET[token] for token in tokens)


def experiment(lab: Lab) -> None:
    # Some topics quote others in full, so repeated paragraphs are removed before splitting.
    paragraphs = dict.fromkeys("\n\n".join(topics.values()).split("\n\n"))
    tokens = encode(" ".join(paragraphs))
    train, validation = np.split(tokens, [-len(tokens) // 10])
    lab.uses(f"{len(tokens):,} characters of Python's reference; the last 10% are for validation")

    options = {"steps": lab.size(400, 1000, 10_000), "batch_size": 16}
    sweeps = {
        gradients: zoo.sweep_task(
            zoo.as_task(MODEL, gradients=gradients),
            windows(train),
            {"lr": [0.003]},
            validation=windows(validation),
            **options,
        )
        for gradients in ("manual", "autodiff")
    }
    manual, autodiff = (sweep.history(sweep.best)["cost"] for sweep in sweeps.values())
    gap, bigram = np.abs(manual - autodiff), bigram_cost(train, validation)

    figure, (curves, gaps) = plots.figure(1, 2, (10, 3.9))
    curves.plot(autodiff, color=plots.COLOURS[4], lw=3, label="jax.grad")
    curves.plot(manual, color=plots.COLOURS[0], lw=0.7, label="manual")
    curves.axhline(bigram, color="0.4", ls=":", label="counting pairs of characters")
    curves.set(xlabel="step", ylabel="cost of the batch", title="Training")
    curves.legend()
    gaps.plot(gap, ".", ms=2)
    gaps.set(xlabel="step", ylabel="absolute difference", title="Between the two curves")
    lab.save(figure)

    rows = [
        {"gradients": name, "cost": each.best["validation_cost"]} for name, each in sweeps.items()
    ]
    cost = lab.table("Validation cost", rows).cost
    prompt = "if the expression is not true, the"
    sample = write(sweeps["manual"].params(sweeps["manual"].best), prompt, 70)
    lab.claim(
        "The loss curve of manual gradients lies on that of jax.grad.",
        gap.max() < 1e-3 * manual.min(),
        f"Over {len(gap):,} steps the costs differ by at most {gap.max():.0e}.",
    )
    lab.claim(
        "The transformer learns more than which character follows which.",
        cost.manual < bigram,
        f"Its validation cost is {cost.manual:.2f}, against {bigram:.2f} for counting pairs. It "
        f"continues “{prompt}” with “{sample[len(prompt) :].strip()}”.",
    )


if __name__ == "__main__":
    run_experiment(experiment, __doc__)
