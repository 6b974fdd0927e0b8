"""The outcome of `check` for people, for a pull request and for CI systems."""

from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from tflkit.analysis.budgets import Finding, ModelCheck
from tflkit.analysis.quantities import share_text, size_text
from tflkit.documents import Section, as_json, as_markdown, printable, rendered


class CheckReport(NamedTuple):
    models: Sequence[ModelCheck]

    @property
    def passed(self) -> bool:
        return all(model.passed for model in self.models)

    def __bool__(self) -> bool:
        return self.passed

    def render(self, format: str = "text") -> str:
        """As "text", "json", "markdown", "junit" or "github"."""
        formats = {"text": _text, "json": _json, "markdown": _markdown, "junit": _junit, "github": _github}
        return rendered(self, format, formats)


def _verdict(report: CheckReport) -> str:
    findings = [finding for model in report.models for finding in model.findings]
    checks = f"{len(findings)} check{'s' if len(findings) > 1 else ''}"
    return f"{checks} passed" if report.passed else f"{sum(not each.passed for each in findings)} of {checks} failed"


def _explanation(finding: Finding) -> list[str]:
    return [printable(line) for line in (finding.message, *finding.causes)]


def _text(report: CheckReport) -> str:
    lines = []
    for model in report.models:
        lines.append(f"Model {printable(model.path)}")
        for finding in model.findings:
            message, *causes = _explanation(finding)
            lines.append(f"  {'ok  ' if finding.passed else 'FAIL'}  {finding.rule}: {message}")
            lines += [f"        - {cause}" for cause in causes]
    return "\n".join([*lines, _verdict(report)]) + "\n"


def _json(report: CheckReport) -> str:
    return as_json("check", report)


def _markdown(report: CheckReport) -> str:
    rows, failures = [], []
    for model in report.models:
        change = ""
        if model.baseline_size is not None:
            growth = model.size - model.baseline_size
            change = f"{'+' if growth >= 0 else ''}{size_text(growth)} ({share_text(growth, model.baseline_size, '+')})"
        failed = [finding for finding in model.findings if not finding.passed]
        outcome = f"fails {', '.join(finding.rule for finding in failed)}" if failed else "passes"
        rows.append((model.path, size_text(model.size), change, outcome))
        for finding in failed:
            lines = [[line] for line in (finding.message, *finding.causes)]
            failures.append(Section(f"{model.path}: {finding.rule}", (), lines))
    overview = Section("", ("Model", ">Size", ">Change", "Result"), rows)
    return as_markdown(f"Model budgets: {_verdict(report)}", [overview, *failures])


def _junit(report: CheckReport) -> str:
    from xml.etree import ElementTree

    def counts(findings: Sequence[Finding]) -> dict[str, str]:
        return {"tests": str(len(findings)), "failures": str(sum(not finding.passed for finding in findings))}

    findings = [finding for model in report.models for finding in model.findings]
    root = ElementTree.Element("testsuites", counts(findings), name="tflkit check")
    for model in report.models:
        path = printable(model.path)
        suite = ElementTree.SubElement(root, "testsuite", counts(model.findings), name=path)
        for finding in model.findings:
            case = ElementTree.SubElement(suite, "testcase", classname=path, name=finding.rule, file=path)
            if not finding.passed:
                lines = _explanation(finding)
                ElementTree.SubElement(case, "failure", message=lines[0]).text = "\n".join(lines)
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="utf-8"?>\n' + ElementTree.tostring(root).decode() + "\n"


def _github(report: CheckReport) -> str:
    """Workflow commands, which GitHub shows on the pull request's files."""
    lines = []
    for model in report.models:
        file = _escaped(printable(PurePath(model.path).as_posix())).replace(":", "%3A").replace(",", "%2C")
        for finding in model.findings:
            if not finding.passed:
                message = "%0A".join(map(_escaped, _explanation(finding)))
                lines.append(f"::error file={file},title=tflkit {finding.rule}::{message}")
    return "\n".join([*lines, _verdict(report)]) + "\n"


def _escaped(text: str) -> str:
    return text.replace("%", "%25")
