import pytest


@pytest.fixture(autouse=True, scope="session")
def temporary_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SYMEM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def no_cache_of_patched_code(request):
    """The cache knows the source, but not what a test has patched."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("SYMEM_CACHE", "off")
