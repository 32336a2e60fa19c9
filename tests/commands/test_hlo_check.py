from support import FIXTURES, packages_loaded_by


def test_loads_neither_numpy_nor_jax():
    loaded = packages_loaded_by("hlo", "check", *FIXTURES.glob("dumps/*/*.hlo"), "--json")
    assert not loaded & {"numpy", "jax", "jaxlib", "ml_dtypes", "rich"}
