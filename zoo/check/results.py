"""What every gradient check returns: a verdict, the mistakes, and what was compared."""

import difflib
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Literal

from zoo.support.display import Displayed, Row, join_with_and

Verdict = Literal["correct", "wrong", "inconclusive", "error", "skipped", "not attempted"]
Kind = Literal[
    "scale",
    "sign",
    "activation-derivative",
    "loss-derivative",
    "operand",
    "reduction",
    "penalty",
    "shape",
    "non-finite",
    "missing",
    "accumulation",
    "order",
    "unknown",
]
_WORST_FIRST: tuple[Verdict, ...] = (
    "wrong",
    "error",
    "inconclusive",
    "not attempted",
    "correct",
    "skipped",
)
_MAX_NAMES = 12


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One mistake. The fields from `file` to `source` are None if the source is not available.

    Attributes:
        kind: The kind of mistake, such as `"scale"` or `"activation-derivative"`.
        message: What is wrong, in words.
        file: The file in which the mistake is introduced.
        cell: The notebook cell, counting all cells from 1, or None for a script.
        line: The line in that file or cell.
        fix: The corrected source. It is given only if the check passes with every fix applied.
        fix_lines: The first and last of the lines that `fix` replaces.
        source: The original text of those lines, or of `line` if there is no fix.
        leaf: For a function or a layer, the input whose gradient is wrong.
        layer: For a dense network, the highest layer whose gradients show the mistake.
        equations: For a dense network, every equation that has it, such as dZ2 and dZ1.
        factor: The factor of a `scale` or `sign` mistake, if it is a constant.
    """

    kind: Kind
    message: str
    file: str | None = None
    cell: int | None = None
    line: int | None = None
    fix: str | None = None
    fix_lines: tuple[int, int] | None = None
    source: str | None = None
    leaf: str | None = None
    layer: int | None = None
    equations: tuple[str, ...] = ()
    factor: float | None = None

    def describe(self, checked_file: str | None) -> str:
        """The report of a file leads with the line, and that of a function with the kind."""
        place = _place(self, checked_file)
        place = place[:1].upper() + place[1:]
        if checked_file:
            return f"{place}: {self.message}\n{self.listing}".strip(": \n")
        text = f"[{self.kind}] {self.message}"
        return f"{text}\n{place}:\n{self.listing}" if place else text

    @property
    def listing(self) -> str:
        """The line, or its fix as a diff."""
        old, new = (self.source or "").splitlines(), (self.fix or "").splitlines()
        margin = min((len(x) - len(x.lstrip()) for x in old + new if x.strip()), default=0)
        old, new = ([line[margin:] for line in lines] for lines in (old, new))
        lines = difflib.ndiff(old, old if self.fix is None else new)
        return "\n".join(f"{x[0]}   {x[2:]}".rstrip() for x in lines if not x.startswith("?"))


@dataclass(frozen=True, kw_only=True)
class Checked:
    """A parameter or a derivative that was compared with the true gradient.

    Attributes:
        name: What the code calls it.
        file: The file in which it is updated or defined, or None if there is no source to read.
        line: The line in that file. In a notebook it is within the cell.
        cell: The notebook cell, counted from 1, or None for a script.
    """

    name: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None


@dataclass(frozen=True, kw_only=True)
class Unchecked:
    """A parameter, a training loop or a derivative that was not compared.

    Attributes:
        name, file, line, cell: As in `Checked`.
        reason: Why it was not compared.
    """

    name: str
    file: str | None = None
    line: int | None = None
    cell: int | None = None
    reason: str


@dataclass(frozen=True)
class GradientRow:
    """How far one gradient is from the true one.

    Attributes:
        name: The gradient, or the input that it belongs to.
        shape: Its shape, or None if it is missing.
        verdict: `"correct"`, `"wrong"`, `"inconclusive"`, or `"inherited"` if it is wrong only
            because of a mistake elsewhere.
        relative_error: ‖gradient − truth‖ / max(‖gradient‖, ‖truth‖).
        reference: Where the true gradient came from: `"autodiff"` or `"differences"`.
    """

    name: str
    shape: tuple[int, ...] | None
    verdict: Verdict | Literal["inherited"]
    relative_error: float | None = None
    reference: str | None = None


@dataclass(frozen=True, repr=False)
class GradientCheck(Displayed):
    """The result of checking a file, a function, a layer or a network. Print it for a report.

    Attributes:
        verdict: `"correct"`, `"wrong"`, `"inconclusive"`, or `"error"` if the program failed.
            In a `FolderCheck`, a file may be `"skipped"` and a submission `"not attempted"`.
        summary: What was compared, or why there is no verdict.
        findings: One `Finding` per independent mistake.
        notes: Observations that are not mistakes, such as gradient clipping.
        file: The name of the file, if a whole file was checked.
        checked: The parameters and derivatives that were compared.
        unchecked: Those that were not, each with a `reason`. If there are any, the verdict is
            not `"correct"`.
        gradients: The error of each gradient, for a function, a layer or a network.
        imported: The user's other files that the program ran, if a whole file was checked.

    Examples:
        >>> def gradient(p):
        ...     return {"a": np.cos(p["a"]), "b": 2.0}
        >>> params = {"a": 0.3, "b": 0.7}
        >>> result = zoo.check_function(lambda p: np.sin(p["a"]) + p["b"], gradient, params)
        >>> result.verdict, [(each.name, each.verdict) for each in result.gradients]
        ('wrong', [('a', 'correct'), ('b', 'wrong')])
    """

    verdict: Verdict
    summary: str = ""
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    file: str | None = None
    checked: list[Checked] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    gradients: tuple[GradientRow, ...] = ()
    imported: tuple[str, ...] = ()

    def with_coverage(self, items: Iterable[Checked | Unchecked]) -> "GradientCheck":
        """Adds to `checked` and `unchecked`. Anything unchecked rules out `"correct"`."""
        items = [*self.checked, *self.unchecked, *items]
        unchecked = list(dict.fromkeys(x for x in items if isinstance(x, Unchecked)))
        checked = [x for x in items if isinstance(x, Checked)]
        result = replace(self, checked=checked, unchecked=unchecked)
        if self.verdict != "correct" or not unchecked:
            return result
        more = f" and {len(unchecked) - 1} more" if unchecked[1:] else ""
        summary = f"No mistake was found, but {unchecked[0].name}{more} could not be checked."
        return replace(result, verdict="inconclusive", summary=summary)

    def _rows(self) -> list[Row]:
        return [asdict(row) for row in self.gradients]

    def _paragraphs(self) -> list[str]:
        paragraphs = [finding.describe(self.file) for finding in self.findings]
        if len(paragraphs) == 1:
            paragraphs = [f"{paragraphs[0]}\n{self.summary}".rstrip()]
        elif self.summary:
            paragraphs.append(self.summary)
        notes = [f"Note: {note}" for note in self.notes]
        coverage = _describe_coverage(self.checked, self.unchecked, self.file)
        return [*paragraphs, *coverage, *notes, f"Verdict: {self.verdict}."]


@dataclass(frozen=True, repr=False)
class FolderCheck(Displayed):
    """The result of `check_folder`. Print it for a table of the mistakes.

    Attributes:
        verdict: The worst verdict of any file, in the order `"wrong"`, `"error"`,
            `"inconclusive"`, `"not attempted"`, `"correct"`, `"skipped"`. For a class, it is the
            worst of any submission.
        files: The result of each file, by its path relative to the folder.
        checked: The parameters and derivatives that were compared, in all files.
        unchecked: Those that were not, each with a `reason`.
        submissions: For a class, the result of each subfolder and loose file, by its name.

    Examples:
        >>> from pathlib import Path
        >>> Path("homework").mkdir()
        >>> _ = Path("homework/broken.py").write_text("1 / 0")
        >>> [(row["file"], row["verdict"]) for row in zoo.check_folder("homework").rows()]
        [('broken.py', 'error')]
    """

    verdict: Verdict
    files: dict[str, GradientCheck]
    checked: list[Checked]
    unchecked: list[Unchecked]
    submissions: dict[str, GradientCheck] = field(default_factory=dict)

    @classmethod
    def of(
        cls, files: dict[str, GradientCheck], submissions: dict[str, GradientCheck] | None = None
    ) -> "FolderCheck":
        verdicts = (each.verdict for each in (submissions or files).values())
        return cls(
            min(verdicts, key=_WORST_FIRST.index, default="skipped"),
            files,
            [item for each in files.values() for item in each.checked],
            [item for each in files.values() for item in each.unchecked],
            submissions or {},
        )

    def merged(self) -> GradientCheck:
        """Returns one result for all the files, in which each mistake appears once."""
        results = {name: each for name, each in self.files.items() if each.verdict != "skipped"}
        findings = {(f.file, f.cell, f.line or f): f for x in results.values() for f in x.findings}
        summaries: dict[str, list[str]] = {}
        for name, each in sorted(results.items(), key=lambda x: _WORST_FIRST.index(x[1].verdict)):
            summaries.setdefault(each.summary or f"It is {each.verdict}.", []).append(name)
        return GradientCheck(
            self.verdict,
            "\n".join(f"{join_with_and(names)}: {text}" for text, names in summaries.items()),
            tuple(findings.values()),
            tuple(dict.fromkeys(note for each in results.values() for note in each.notes)),
            checked=list(dict.fromkeys(self.checked)),
            unchecked=list(dict.fromkeys(self.unchecked)),
        )

    def rows(self) -> list[Row]:
        """Returns the rows of the CSV: one per mistake, and one per file without a mistake.

        The worst verdicts come first, and within them the most common kinds of mistake. A class
        has one row per submission instead, by name, with its first mistake and their number.
        """
        if self.submissions:
            return [
                {"submission": name, "verdict": each.verdict, "mistakes": len(each.findings)}
                | _row(first.file if first else None, each, first)
                for name, each in self.submissions.items()
                for first in each.findings[:1] or [None]
            ]
        kinds = Counter(finding.kind for each in self.files.values() for finding in each.findings)
        rows = [_row(name, x, f) for name, x in self.files.items() for f in x.findings or [None]]
        rows.sort(key=lambda row: (-kinds[row["mistake"]], row["mistake"] or "", row["file"]))
        return sorted(rows, key=lambda row: _WORST_FIRST.index(row["verdict"]))

    def _rows(self) -> list[Row]:
        def brief(row: Row) -> Row:
            detail = str(row["fix"] or row["source"] or row["message"]).strip().partition("\n")[0]
            shown = {k: x for k, x in row.items() if k not in ("message", "source", "fix", "notes")}
            label = "fix: " if row["fix"] else ""
            return shown | {"detail": "" if row["verdict"] == "correct" else label + detail}

        return [brief(row) for row in self.rows() if row["verdict"] != "skipped"]

    def _paragraphs(self) -> list[str]:
        counts = Counter(each.verdict for each in (self.submissions or self.files).values())
        totals = ", ".join(f"{counts[each]} {each}" for each in _WORST_FIRST if counts[each])
        return [f"{totals or 'Every file is excluded'}."]


def _row(file: str | None, result: GradientCheck, finding: Finding | None) -> Row:
    notes = [*_describe_coverage([], result.unchecked, file), *result.notes]
    if finding and finding.file not in (None, file):
        notes.insert(0, f"The line is in {finding.file}.")
    return {
        "mistake": finding and finding.kind,
        "file": file,
        "verdict": result.verdict,
        "cell": finding and finding.cell,
        "line": finding and finding.line,
        "message": finding.message if finding else result.summary,
        "source": finding and finding.source,
        "fix": finding and finding.fix,
        "notes": " ".join(notes),
    }


def number(x: float) -> str:
    """2, 1/3 or 1.001: enough digits to tell it from 1, and no more."""
    if 1e-3 < abs(x) < 0.5 and not math.isclose(x, float(f"{x:.2g}"), rel_tol=1e-5):
        below = round(1 / abs(x))
        if math.isclose(abs(x) * below, 1, rel_tol=1e-5):
            return f"{'-' if x < 0 else ''}1/{below}"
    return f"{x:.7g}" if 1e-6 < abs(abs(x) - 1) < 1e-3 else f"{x:.4g}"


def _describe_coverage(
    checked: Sequence[Checked], unchecked: Sequence[Unchecked], file: str | None = None
) -> list[str]:
    """One paragraph, or none if both lists are empty. Places in `file` leave out its name."""
    lines = [f"Checked: {_names(checked, file)}."] if checked else []
    for reason in dict.fromkeys(each.reason for each in unchecked):
        names = _names([each for each in unchecked if each.reason == reason], file)
        lines.append(f"Not checked: {names}. {reason}")
    return ["\n".join(lines)] if lines else []


def _names(items: Sequence[Checked | Unchecked], file: str | None) -> str:
    by_place: dict[str, list[str]] = {}
    for item in items[:_MAX_NAMES]:
        by_place.setdefault(_place(item, file), []).append(item.name)
    groups = [", ".join(names) + (place and f" ({place})") for place, names in by_place.items()]
    return join_with_and(
        [*groups, f"{len(items) - _MAX_NAMES} more"] if items[_MAX_NAMES:] else groups
    )


def _place(item: Finding | Checked | Unchecked, checked_file: str | None) -> str:
    if item.line is None:
        return ""
    place = f"line {item.line}" if item.cell is None else f"cell {item.cell}, line {item.line}"
    return place if item.file == checked_file else f"{place} of {item.file}"
