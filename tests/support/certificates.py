"""A folder for `--mtls-dir` for each of our services and their callers, from one new authority."""

from datetime import UTC, datetime, timedelta

from hami_certifier.certificates import issue, new_authority, write_authorities

NAMES = ("scheduler-filter", "binder", "webhook", "kube-scheduler", "autoscaler", "reader", "node-agent", "stranger")


def issue_all(root):
    now = datetime.now(UTC)
    authority = new_authority(now)
    for name in NAMES:
        (root / name).mkdir(parents=True, exist_ok=True)
        files = issue(authority, f"hami-{name}", ["127.0.0.1", "localhost"], now, timedelta(days=1)).files
        for file, content in (files | {"ca.crt": write_authorities([authority.certificate])}).items():
            (root / name / file).write_bytes(content)
