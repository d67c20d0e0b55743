import pytest
from builds import RELEASES


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def release(request):
    if not request.param.program.exists():
        pytest.fail(f"the release {request.param.name} is not built; run `make releases`")
    return request.param
