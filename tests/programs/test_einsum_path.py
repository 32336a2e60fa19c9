"""The order of an einsum's products."""

import random
from functools import cache
from random import Random

import numpy as np
import opt_einsum
import pytest
from support import networks

import xlatools
from xlatools import InputError, lazy
from xlatools.programs.einsum import einsum_program, explain_einsum

SPEC = "ab,bc,cd,de->ae"
ARRAYS = [np.arange(m * n).reshape(m, n) for m, n in [(9, 2), (2, 8), (8, 3), (3, 7)]]


def plan(network, path=None):
    return explain_einsum(network.spec, network.values, words=True, path=path)


def test_small_networks_get_the_optimum():
    rng = Random(1)
    for i in range(60):
        network = networks.random_network(rng, 3 + i % 7)
        assert plan(network).flops == networks.least_flops(network), network


def test_an_outer_product_can_come_first():
    found = explain_einsum("ijk,i,j->k", ["f32[2,2,1000]", "f32[2]", "f32[2]"])
    assert (found.path, found.flops) == (((1, 2), (0, 1)), 2 * 4 + 2 * 4000)


def test_a_long_chain_gets_the_textbook_order():
    network = networks.chain(Random(2), 30)
    n = network.sizes

    @cache
    def least(i, j):
        splits = (least(i, k) + least(k, j) + 2 * n[i] * n[k] * n[j] for k in range(i + 1, j))
        return min(splits, default=0)

    assert plan(network).flops == least(0, 30)


def test_a_large_search_beats_the_greedy_one_and_leaves_random_alone():
    network, state = networks.lattice(Random(3), 20), random.getstate()
    assert plan(network).flops < plan(network, "greedy").flops
    assert random.getstate() == state
    for strategy in ("optimal", "dp"):
        with pytest.raises(InputError, match="too long"):
            plan(networks.star(Random(0), 40), strategy)


def test_equal_orders_stay_as_written():
    found = explain_einsum(SPEC, ["f32[4,4]"] * 4)
    assert [found.equation(x) for x in found.steps] == ["ab,bc->ac", "ac,cd->ad", "ad,de->ae"]


@pytest.mark.parametrize(
    "path",
    [
        [(2, 3), (0, 1), (0, 1)],
        ["einsum_path", (3, 2), (0, 1), (0, 1)],
        "['einsum_path', (2, 3), (0, 1), (0, 1)]",
        "[[2,3],[0,1],[0,1]]",
        "(2,3) (0,1) (0,1)",
        [(3,), (2, 3), (0, 1, 2)],
        [tuple(np.array(pair)) for pair in [(2, 3), (0, 1), (0, 1)]],
    ],
)
def test_the_users_path_is_followed(path):
    found = explain_einsum(SPEC, ARRAYS, path=path)
    assert [found.equation(x) for x in found.steps] == ["cd,de->ce", "ab,bc->ac", "ac,ce->ae"]
    module, arrays = einsum_program(SPEC, ARRAYS, path=path)
    result = xlatools.run(module, *arrays, device="reference")[0]
    np.testing.assert_array_equal(result, np.einsum(SPEC, *ARRAYS))


@pytest.mark.parametrize("strategy", ["greedy", "auto", "dp", "optimal"])
def test_strategies_cost_what_opt_einsums_do(strategy):
    _, info = opt_einsum.contract_path(SPEC, *ARRAYS, optimize=strategy)
    assert explain_einsum(SPEC, ARRAYS, path=strategy).flops == info.opt_cost


def test_a_reported_path_can_be_given_back():
    network = networks.random_network(Random(4), 8)
    found = plan(network).to_json()
    assert plan(network, found["path"]).to_json() == found
    assert plan(network, "left-to-right").flops == found["left_to_right_flops"]


def test_a_lazy_einsum_takes_a_path():
    x = lazy.Tensor(np.float32([1e30]), device="reference")
    y = lazy.Tensor(np.float32([1e-30]), device="reference")
    assert np.isinf(lazy.einsum("i,i,i", x, x, y, path=[(0, 1), (0, 1)]).item())
    assert lazy.einsum("i,i,i", x, x, y, path=[(1, 2), (0, 1)]).item() == pytest.approx(1e30)


@pytest.mark.parametrize(
    ("path", "said"),
    [
        ("[(0,1),(0,1)]", "leaves 2 operands"),
        ("[(0,1),(2,3),(0,1)]", "step 2 of the path takes 2 and 3"),
        ("[(0,0),(0,1),(0,1)]", "step 1"),
        ("[(0,-1),(0,1),(0,1)]", "cannot read"),
        ("0,1,0,1,0,1", "cannot read"),
        ("gready", "cannot read"),
    ],
)
def test_bad_paths(path, said):
    with pytest.raises(InputError, match=said):
        explain_einsum(SPEC, ARRAYS, path=path)
