import pytest


@pytest.fixture(params=["native", "numpy"])
def engine(request):
    return request.param
