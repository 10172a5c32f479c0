"""Scores `zoo.check_backprop` on generated right and wrong backprop, beside three other checks.

    python scripts/score_checker.py                 every set; the peers need PyTorch
    python scripts/score_checker.py --no-peers --set first --misses

It exits with 1 unless every mistake is found, 95% are placed, 90% are named, and all right code
is called correct. `checker_cases/__init__.py` says how to add a set.
"""

import argparse
import io
import pkgutil
import sys
from collections import Counter
from contextlib import redirect_stdout
from importlib import import_module
from importlib.util import find_spec

import checker_cases
import numpy as np
from checker_cases import peers

import zoo

SETS = [
    module.name.removesuffix("_set")
    for module in pkgutil.iter_modules(checker_cases.__path__)
    if module.name.endswith("_set")
]


def check(case):
    net = case.net
    with redirect_stdout(io.StringIO()):
        return zoo.check_backprop(
            case.function, net.sizes, net.activations, net.output, net.loss, case.l2, lines=False
        )


def score(case, result):
    """Counts for one case. A mistake is named only if its layer is right as well."""
    if not case.mistakes:
        return Counter(right=1, alarms=result.verdict != "correct")
    counts = Counter(wrong=1, found=result.verdict == "wrong", mistakes=len(case.mistakes))
    layers = Counter(finding.layer for finding in result.findings)
    counts["placed"] = (layers & Counter(layer for layer, _ in case.mistakes)).total()
    unmatched = list(result.findings)
    for layer, kinds in case.mistakes:
        matches = [f for f in unmatched if f.layer == layer and f.kind in kinds][:1]
        unmatched = [finding for finding in unmatched if finding not in matches]
        if "unknown" not in kinds:
            counts.update(nameable=1, named=len(matches))
    counts["exact"] = int(not unmatched and len(result.findings) == len(case.mistakes))
    return counts


def meets_the_bar(total):
    return (
        total["found"] == total["wrong"]
        and total["placed"] >= 0.95 * total["mistakes"]
        and total["named"] >= 0.9 * total["nameable"]
        and not total["alarms"]
    )


def score_set(name, with_peers, show_misses):
    cases = list(import_module(f"checker_cases.{name}_set").cases())
    total = Counter()
    for case in cases:
        result = check(case)
        total.update(counts := score(case, result))
        if show_misses and (counts["alarms"] or counts["wrong"] > counts["exact"]):
            print(f"{case.name}: {case.mistakes}, {case.net}, l2={case.l2}", file=sys.stderr)
            print(*result.findings, result.summary, "", sep="\n  ", file=sys.stderr)

    def share(part, whole):
        return f"{total[part]} of {total[whole]}"

    print(f"\nThe {name} set, over {len({case.net for case in cases})} networks\n")
    print("| Check | Wrong code caught | False alarms | Right layer | Named |")
    print("| --- | --- | --- | --- | --- |")
    shares = ("found", "wrong"), ("alarms", "right"), ("placed", "mistakes"), ("named", "nameable")
    print("| `zoo check` |", " | ".join(share(*pair) for pair in shares), "|", flush=True)
    for peer in peers.PEERS if with_peers else ():
        for init in ("he", "small"):
            with redirect_stdout(io.StringIO()), np.errstate(all="ignore"):
                objected = [c for i, c in enumerate(cases) if peers.objects(peer, c, init, i)]
            caught = sum(bool(case.mistakes) for case in objected)
            print(
                f"| {peer}, `{init}` init | {caught} | {len(objected) - caught} | | |", flush=True
            )
    print(f"\nExactly the planted findings, and no other: {share('exact', 'wrong')}.")
    return meets_the_bar(total)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--set", choices=SETS, action="append", help="default: all")
    parser.add_argument("--no-peers", action="store_true", help="score only zoo check")
    parser.add_argument("--misses", action="store_true", help="print each miss to stderr")
    args = parser.parse_args()
    if not args.no_peers and not find_spec("torch"):
        parser.error("gradcheck needs PyTorch. Install torch, or pass --no-peers.")
    passed = [score_set(name, not args.no_peers, args.misses) for name in args.set or SETS]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
