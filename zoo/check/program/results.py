"""What the check of a file, or of a folder of them, returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from zoo.check.coverage import Checked, Unchecked, describe_coverage
from zoo.check.findings import Finding
from zoo.support.display import Displayed, Row

ProgramVerdict = Literal["correct", "wrong", "inconclusive", "error"]
_WORST_FIRST: tuple[ProgramVerdict, ...] = ("wrong", "error", "inconclusive", "correct")


@dataclass(frozen=True, repr=False)
class ProgramCheck(Displayed):
    """The result of `check_file` or `check_notebook`. Print it for a report.

    Attributes:
        verdict: `"correct"`, `"wrong"`, `"inconclusive"`, or `"error"` if the program failed.
        summary: What was compared, or why there is no verdict.
        findings: One per independent mistake, with its `kind`, `message`, `line` and `fix`.
        notes: Observations that are not mistakes, such as gradient clipping.
        file: The name of the file.
        checked: The parameters and derivatives that were compared.
        unchecked: Those that were not, each with a `reason`. If there are any, the verdict is
            not `"correct"`.

    Examples:
        >>> from pathlib import Path
        >>> _ = Path("broken.py").write_text("1 / 0")
        >>> result = zoo.check_file("broken.py")
        >>> result.verdict, result.file, result.findings
        ('error', 'broken.py', ())
    """

    verdict: ProgramVerdict
    summary: str
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    file: str | None = None
    checked: list[Checked] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)

    def _rows(self) -> list[Row]:
        return []

    def _paragraphs(self) -> list[str]:
        paragraphs = []
        for each in self.findings:
            elsewhere = f" of {each.file}" if each.file not in (None, self.file) else ""
            paragraphs.append(
                f"{each.place}{elsewhere}: {each.message}\n{each.listing}".strip(": \n")
            )
        summary = f"{paragraphs.pop()}\n{self.summary}" if len(paragraphs) == 1 else self.summary
        notes = [f"Note: {note}" for note in self.notes]
        coverage = describe_coverage(self.checked, self.unchecked, self.file)
        return [*paragraphs, summary, *coverage, *notes, f"Verdict: {self.verdict}."]


@dataclass(frozen=True, repr=False)
class FolderCheck(Displayed):
    """The result of `check_folder`. Print it for a table of the mistakes.

    Attributes:
        verdict: The worst verdict of any file, in the order `"wrong"`, `"error"`,
            `"inconclusive"`, `"correct"`.
        files: The result of each file, by its path relative to the folder.
        checked: The parameters and derivatives that were compared, in all files.
        unchecked: Those that were not, each with a `reason`.

    Examples:
        >>> from pathlib import Path
        >>> Path("homework").mkdir()
        >>> _ = Path("homework/broken.py").write_text("1 / 0")
        >>> [(row["file"], row["verdict"]) for row in zoo.check_folder("homework").rows()]
        [('broken.py', 'error')]
    """

    verdict: ProgramVerdict
    files: dict[str, ProgramCheck]
    checked: list[Checked]
    unchecked: list[Unchecked]

    @classmethod
    def of(cls, files: dict[str, ProgramCheck]) -> "FolderCheck":
        return cls(
            min((each.verdict for each in files.values()), key=_WORST_FIRST.index),
            files,
            [item for each in files.values() for item in each.checked],
            [item for each in files.values() for item in each.unchecked],
        )

    def rows(self) -> list[Row]:
        """Returns the rows of the CSV: one per mistake, and one per file without a mistake.

        The worst verdicts come first, and within them the most common kinds of mistake.
        """
        kinds = Counter(finding.kind for each in self.files.values() for finding in each.findings)
        rows: list[dict[str, Any]] = [
            {
                "mistake": f and f.kind,
                "file": name,
                "verdict": result.verdict,
                "cell": f and f.cell,
                "line": f and f.line,
                "message": f.message if f else result.summary,
                "source": f and f.source,
                "fix": f and f.fix,
                "notes": " ".join([*describe_coverage([], result.unchecked, name), *result.notes]),
            }
            for name, result in self.files.items()
            for f in result.findings or [None]
        ]
        rows.sort(key=lambda row: (-kinds[row["mistake"]], row["mistake"] or "", row["file"]))
        return sorted(rows, key=lambda row: _WORST_FIRST.index(row["verdict"]))

    def _rows(self) -> list[Row]:
        def brief(row: Row) -> Row:
            detail = str(row["fix"] or row["source"] or row["message"]).strip().partition("\n")[0]
            shown = {name: row[name] for name in ("mistake", "file", "verdict", "cell", "line")}
            label = "fix: " if row["fix"] else ""
            return shown | {"detail": "" if row["verdict"] == "correct" else label + detail}

        return [brief(row) for row in self.rows()]

    def _paragraphs(self) -> list[str]:
        counts = Counter(each.verdict for each in self.files.values())
        return [", ".join(f"{counts[each]} {each}" for each in _WORST_FIRST if counts[each]) + "."]
