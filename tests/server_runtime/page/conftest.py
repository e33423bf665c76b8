import pytest

from server_runtime.catalog import Catalog
from tests.server_runtime.page.made_up import Fed


@pytest.fixture(scope="session")
def route(export):
    catalog = Catalog([export.folder], "onnxruntime")
    catalog.load()
    return next(route for route in catalog.routes.values() if route.profile.name == "d16b3")


@pytest.fixture
def fed(route):
    return Fed(route)
