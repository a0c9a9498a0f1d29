"""The `hami` command. Each subcommand imports what it needs when it runs, so that `--help` and `serve` start fast."""

import sys

from hami_cli.serve import serve
from hami_sdk.model.errors import HamiError


def main() -> None:
    try:
        if sys.argv[1:2] == ["serve"] and sys.argv[2:3] not in ([], ["--help"], ["-h"]):
            serve(sys.argv[2], sys.argv[3:])
        from hami_cli.app import app

        app()
    except HamiError as error:
        print(f"hami: {error}", file=sys.stderr)
        sys.exit(2)
