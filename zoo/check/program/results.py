"""What the check of a file, or of a folder of them, returns."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from zoo.check.coverage import Checked, Unchecked, describe_coverage
from zoo.check.findings import Finding
from zoo.display import Displayed, Row

ProgramVerdict = Literal["correct", "wrong", "inconclusive", "error"]
_WORST_FIRST: tuple[ProgramVerdict, ...] = ("wrong", "error", "inconclusive", "correct")


@dataclass(frozen=True, repr=False)
class ProgramCheck(Displayed):
    verdict: ProgramVerdict
    summary: str
    findings: tuple[Finding, ...] = ()
    notes: tuple[str, ...] = ()
    file: str | None = None
    checked: list[Checked] = field(default_factory=list)
    unchecked: list[Unchecked] = field(default_factory=list)
    """With anything here, the verdict is not `correct`."""

    def _rows(self) -> list[Row]:
        return []

    def _paragraphs(self) -> list[str]:
        found = []
        for each in self.findings:
            elsewhere = f" of {each.file}" if each.file not in (None, self.file) else ""
            found.append(f"{each.place}{elsewhere}: {each.message}\n{each.listing}".strip(": \n"))
        summary = f"{found.pop()}\n{self.summary}" if len(found) == 1 else self.summary
        notes = [f"Note: {note}" for note in self.notes]
        coverage = describe_coverage(self.checked, self.unchecked, self.file)
        return [*found, summary, *coverage, *notes, f"Verdict: {self.verdict}."]


@dataclass(frozen=True, repr=False)
class FolderCheck(Displayed):
    verdict: ProgramVerdict
    """The worst of the files'."""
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
        """One for each mistake, the commonest kind first, and one for each file that has none."""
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
