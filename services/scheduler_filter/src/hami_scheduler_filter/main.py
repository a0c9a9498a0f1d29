"""The scheduler filter's entry point."""

from hami_scheduler_filter.app import assemble
from hami_scheduler_filter.settings import FilterSettings
from hami_sdk.service.lifecycle import run


def main() -> None:
    run("hami-scheduler-filter", FilterSettings, assemble)


if __name__ == "__main__":
    main()
