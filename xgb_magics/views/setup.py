"""A Spark session's plan or audit as text and HTML, and a plan in the formats that Spark's own tools read."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..cluster.setup.audit import Finding
from ..cluster.setup.plan import Setting
from ..core.text.redaction import hidden, hidden_in_settings, hidden_in_text
from .panel import render


@dataclass(frozen=True)
class Setup:
    """What ``spark_session`` planned, or what it found and changed. Secrets are hidden when it is shown.

    Example:
        >>> xgb_magics.spark_session("yarn", dry_run=True).conf
    """

    badge: str
    headline: str
    facts: Sequence[str]
    settings: Mapping[str, Setting]
    findings: Sequence[Finding] = ()
    notes: Sequence[str] = ()

    @property
    def conf(self) -> dict[str, str]:
        """Each Spark setting's value."""
        return {key: setting.value for key, setting in self.settings.items()}

    @property
    def warnings(self) -> list[Finding]:
        """The findings that need fixing."""
        return [finding for finding in self.findings if finding.warning]

    def __repr__(self) -> str:
        shown = self._without_secrets()
        lines = [shown.headline, *shown.facts]
        for finding in shown.findings:
            kind = "Warning" if finding.warning else "Note"
            lines.append(f"{kind}: {finding.problem} {finding.cost} {finding.remedy}")
            lines += textwrap.indent(finding.paste, "    ").splitlines()
        lines += [f"Note: {note}" for note in shown.notes]
        pairs = [(f"{key}={value}", reason) for key, value, reason in self._rows()]
        width = min(max((len(pair) for pair, _ in pairs), default=0), 56)
        return "\n".join([*lines, *(f"  {pair:{width}}  {reason}" for pair, reason in pairs)])

    def _repr_html_(self) -> str:
        return render("setup.html", setup=self._without_secrets(), rows=self._rows())

    def _without_secrets(self) -> Setup:
        findings = [
            replace(each, problem=hidden_in_settings(each.problem), paste=hidden_in_settings(each.paste))
            for each in self.findings
        ]
        facts, notes = ([hidden_in_text(line) for line in lines] for lines in (self.facts, self.notes))
        return replace(self, headline=hidden_in_text(self.headline), facts=facts, findings=findings, notes=notes)

    def _rows(self) -> list[tuple[str, str, str]]:
        return [(key, hidden(key, each.value), each.reason) for key, each in self.settings.items()]


def as_conf(setup: Setup) -> str:
    """The lines of spark-defaults.conf, or of spark-submit's --properties-file."""

    def escaped(text: str) -> str:
        return text.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")

    lines = [f"# {escaped(line)}" for line in (setup.headline, *setup.facts)]
    for key, setting in setup.settings.items():
        lines += [f"# {setting.reason}", escaped(key).replace(":", "\\:") + f" {escaped(setting.value)}"]
    return "\n".join(lines)


def as_submit(setup: Setup) -> str:
    """Arguments for spark-submit, quoted for a shell."""
    conf = setup.conf
    words = [["--master", conf.pop("spark.master")], *(["--conf", f"{key}={value}"] for key, value in conf.items())]
    return " ".join(map(shlex.join, words))


def as_json(setup: Setup) -> str:
    return json.dumps(setup.conf, indent=2)


FORMATS = {"conf": as_conf, "submit": as_submit, "json": as_json}
