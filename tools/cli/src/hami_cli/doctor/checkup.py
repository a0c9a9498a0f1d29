"""Runs the checks, and prints what they found."""

from pathlib import Path
from typing import Any

from rich.text import Text

from hami_cli.doctor import agent, host, runtime
from hami_cli.doctor.findings import CHECKS, Finding, Level
from hami_cli.insight.output import console
from hami_sdk.plugin.container_runtime import under

_STYLES = {Level.OK: "green", Level.WARN: "yellow", Level.FAIL: "bold red"}


def examine(root: Path, kubelet_root: Path, agent_socket: Path) -> dict[str, Any]:
    kubelet = under(root, kubelet_root)
    reply, findings = agent.examine(under(root, agent_socket))
    cards, words = host.pci_cards(root), [each.word for report in reply.reports for each in report.inventories]
    findings += host.kubelet_findings(kubelet)
    findings += host.driver_findings(cards, in_use=bool(reply.open_words))
    # A plugin knows its own settings too, so its complaint about the runtime is the better one.
    if not any(finding.check == "runtime" and finding.level is Level.FAIL for finding in findings):
        findings += runtime.examine(root, [*words, *(card.vendor for card in cards)], is_open=bool(reply.open_words))
    if not words:
        findings += host.strangers(kubelet / "device-plugins")
        if not cards:
            findings.append(Finding("cards", Level.WARN, "the PCI bus shows no NVIDIA, AMD, Ascend or Hygon card"))
    findings.sort(key=lambda finding: CHECKS.index(finding.check))
    healthy = all(finding.level is not Level.FAIL for finding in findings)
    return {"healthy": healthy, "findings": [finding._asdict() for finding in findings]}


def show(result: dict[str, Any]) -> None:
    for finding in result["findings"]:
        level = (f"{finding['level']:<6}", _STYLES[finding["level"]])
        console.print(Text.assemble(level, f"{finding['check']:<9}{finding['message']}"), soft_wrap=True)
        if finding["fix"]:
            console.print(Text.assemble(" " * 15, ("Fix: ", "bold"), finding["fix"]), soft_wrap=True)
