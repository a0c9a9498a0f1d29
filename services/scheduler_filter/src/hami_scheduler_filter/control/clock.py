"""The time that deadlines and back-offs are measured in."""

import asyncio


def loop_time() -> float:
    """Returns the event loop's time, which is monotonic, and which the fault tests simulate."""
    return asyncio.get_running_loop().time()
