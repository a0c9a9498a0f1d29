import json

import pytest
import yaml
from typer.testing import CliRunner

from hami_cli.app import app


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    """Takes CSV as text or bytes and manifests as a list, and returns the JSON, or with `text` the table."""
    monkeypatch.chdir(tmp_path)

    def write(name, content):
        if isinstance(content, list):
            (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump({"kind": "List", "items": content}))
            return f"--{name}={name}.yaml"
        (tmp_path / f"{name}.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return f"--{name}={name}.csv"

    def run(nodes, workload, *flags, policies=("least-waste",), text=False):
        arguments = [write("nodes", nodes), *([write("workload", workload)] if workload else []), *flags]
        arguments += [f"--policy={policy}" for policy in policies] + ["--json"] * (not text)
        result = CliRunner().invoke(app, ["simulate", *arguments], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout if text else json.loads(result.stdout)

    return run
