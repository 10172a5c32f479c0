"""Scores `zoo check FILE` on a set of unchanged programs, right and wrong.

    python scripts/score_programs.py scripts/checker_cases/programs_b.json.gz --misses

A set maps each file's name to its `text`, its `verdict` and its `mistakes`. A mistake has a `line`,
a `cell`, and `also_lines` that are as fair to blame. Programs that need PyTorch are left out
without it. It exits with 1 unless 95% of verdicts are right, none is false, 85% of mistakes are at
the right line, and 60% have a proven fix.
"""

import argparse
import gzip
import json
import statistics
import sys
import tempfile
import time
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import zoo


def score(case, result):
    """A fix counts only if it is at the right line too."""
    counts = Counter(files=1, verdicts=result.verdict == case["verdict"])
    counts["false"] = result.verdict in ("correct", "wrong") and result.verdict != case["verdict"]
    unmatched = list(result.findings)
    for mistake in case["mistakes"]:
        places = {(mistake["cell"], line) for line in (mistake["line"], *mistake["also_lines"])}
        found = next((f for f in unmatched if (f.cell, f.line) in places), None)
        unmatched = [finding for finding in unmatched if finding is not found]
        counts.update(mistakes=1, lines=bool(found), fixes=bool(found and found.fix is not None))
    counts["other findings"] = len(unmatched)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("set", type=Path, help="a .json.gz file")
    parser.add_argument("only", nargs="*", help="names of files in it (default: all)")
    parser.add_argument("--misses", action="store_true", help="print each miss to stderr")
    args = parser.parse_args()
    cases = json.loads(gzip.decompress(args.set.read_bytes()))
    total, seconds = Counter(), []
    with tempfile.TemporaryDirectory() as folder:
        for name in args.only or cases:
            case, path = cases[name], Path(folder) / name
            if case["needs_torch"] and not find_spec("torch"):
                continue
            path.write_text(case["text"], "utf-8")
            began = time.perf_counter()
            result = zoo.check_file(path)
            seconds.append(time.perf_counter() - began)
            total.update(counts := score(case, result))
            if args.misses and (not counts["verdicts"] or counts["fixes"] < counts["mistakes"]):
                header = f"{name}, {seconds[-1]:.0f} s: {case['verdict']}, {case['mistakes']}"
                print(header, result, "", sep="\n", file=sys.stderr, flush=True)

    print(f"Right verdicts: {total['verdicts']} of {total['files']}")
    print(f"False `correct` or `wrong`: {total['false']}")
    print(f"Mistakes at the right line: {total['lines']} of {total['mistakes']}")
    print(f"With a proven fix there: {total['fixes']} of {total['mistakes']}")
    print(f"Findings at other lines: {total['other findings']}")
    print(f"Seconds a file: median {statistics.median(seconds):.1f}, most {max(seconds):.0f}")
    shares = ("verdicts", "files", 0.95), ("lines", "mistakes", 0.85), ("fixes", "mistakes", 0.6)
    met = all(total[part] >= least * total[whole] for part, whole, least in shares)
    return 0 if met and not total["false"] else 1


if __name__ == "__main__":
    sys.exit(main())
