"""The lists in deploy/images/libraries name exactly what the services import."""

from pathlib import Path

import pytest

from hami_cli.serve import SERVICES
from tests.images.imports import foreign_modules, imported_libraries

LISTS = Path("deploy/images/libraries")


def listed(name):
    lines = (LISTS / f"{name.replace('-', '_')}.txt").read_text().splitlines()
    return {line for line in lines if line and not line.startswith("#")}


def test_the_common_list_names_what_every_service_imports():
    assert listed("common") == set.intersection(*map(imported_libraries, SERVICES))


@pytest.mark.parametrize("service", SERVICES)
def test_a_services_list_names_what_it_imports_besides(service):
    assert listed(service) == imported_libraries(service) - listed("common")


def test_every_list_belongs_to_a_service():
    assert {path.stem.replace("_", "-") for path in LISTS.iterdir()} == {"common", *SERVICES}


def test_imports_inside_functions_are_found():
    assert foreign_modules("binder") >= {
        "kubernetes.aio.config",
        "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
        "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    }
