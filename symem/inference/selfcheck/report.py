"""What the self-check found."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One test: how far its claim was from holding, and how far rounding and integration could explain."""

    test: str  # density, loglik, posterior, bound, touch, gradient, update or ascent
    claim: str
    error: float
    allowed: float
    note: str = ""

    @property
    def passed(self) -> bool:
        return bool(self.error <= self.allowed)


@dataclass(frozen=True, repr=False)
class CheckReport:
    """It prints as a list, and is true if every test passed."""

    name: str
    sizes: dict[str, int]
    findings: tuple[Finding, ...]

    @property
    def failures(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.passed]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<Check of {self.name}: {self._summary_line()}>"

    def __str__(self) -> str:
        sizes = ", ".join(f"{dim} = {size}" for dim, size in self.sizes.items())
        lines, width = (
            [f"{self.name}, on data drawn from it" + f": {sizes}" * bool(sizes), ""],
            max(len(f.claim) for f in self.findings),
        )
        for finding in self.findings:
            detail = finding.note or f"off by {finding.error:.0e}, allowed {finding.allowed:.0e}"
            lines.append(f"{'ok    ' if finding.passed else 'FAILED'}  {finding.claim:{width}}  {detail}")
        return "\n".join([*lines, "", self._summary_line()])

    def _summary_line(self) -> str:
        count = len(self.findings)
        return f"all {count} tests passed" if self.passed else f"{len(self.failures)} of {count} tests failed"
