"""Stands in front of runc. containerd 2 always asks for cgroups, and the machine may not write the host's."""

import json
import os
import sys
from pathlib import Path

if __name__ == "__main__":
    if "--bundle" in sys.argv:
        config = Path(sys.argv[sys.argv.index("--bundle") + 1], "config.json")
        spec = json.loads(config.read_text())
        for field in "cgroupsPath", "resources":
            spec["linux"].pop(field, None)
        config.write_text(json.dumps(spec))
    os.execv(sys.argv[1], sys.argv[1:])
