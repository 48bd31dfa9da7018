"""Batched evaluation of constraints and features equals calling them on each configuration."""

import copy
import itertools
import json
import math
import random
from types import SimpleNamespace

import numpy as np
import pytest

from regal_env import InputError, ParameterSpace
from regal_env.tuning.space.config_functions import BulkRule

VALUE_LISTS = [
    (False, True),
    (0, 1, 2, 3),
    (1.0, 0.5, 0.0),
    (True, 2, 3.0),
    (64, 63, 1),
    (-1, 2**63, 2**31),
    (2**62, 2**53 + 1, -7),
    (1,),
]
TERMS = [
    "{} + {}",
    "{} - {}",
    "{} * {}",
    "{} // {}",
    "{} % {}",
    "{} and {}",
    "{} or {}",
    "{} < {}",
    "{} == {}",
    "min({}, {})",
    "{} if {} else {}",
    "1 << int({}) % 70",
    "type({}) is int",
    "{} is True",
    "len(str({}))",
]
NAMES = "ABCDE"


def product(values):
    return [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]


def random_function(rng, suffix=""):
    def term(depth):
        if not depth or rng.random() < 0.2:
            return f"c['{rng.choice(NAMES)}']"
        return f"({rng.choice(TERMS).format(*(term(depth - 1) for _ in range(3)))})"

    return eval(f"lambda c: {term(3)}{suffix}")


@pytest.mark.parametrize("is_subset", [False, True])
def test_random_constraints_give_the_filtered_product(is_subset):
    rng, outcomes = random.Random(0), set()
    for _ in range(200):
        values = {name: rng.choice(VALUE_LISTS) for name in NAMES}
        constraints = [random_function(rng, " != 0") for _ in range(rng.randint(1, 3))]
        is_active, among = random_function(rng, " != 0"), None
        configs = product(values)
        if is_subset:
            positions = list(np.ndindex(*map(len, values.values())))
            rows = rng.sample(range(len(configs)), (len(configs) + 1) // 2)
            configs, among = [configs[row] for row in sorted(rows)], [positions[r] for r in rows]
        try:
            valid = [c for c in configs if all(constraint(c) for constraint in constraints)]
            expected = [c for c in valid if is_active(c) or c["E"] == values["E"][0]]
            error = None if expected else "no configuration"
        except ZeroDivisionError:
            error = "ZeroDivisionError"
        outcomes.add(error)
        if error:
            with pytest.raises(InputError, match=error):
                ParameterSpace(values, constraints, {"E": is_active}, among)
        else:
            space = ParameterSpace(values, constraints, {"E": is_active}, among)
            assert repr(list(space)) == repr(expected)
    assert len(outcomes) == 3


def test_batched_features_equal_direct_calls():
    rng, compared = random.Random(1), 0
    for _ in range(100):
        values = {name: rng.choice(VALUE_LISTS) for name in NAMES}
        feature, space = random_function(rng), ParameterSpace(values)
        try:
            expected = [float(feature(config)) for config in product(values)]
        except ZeroDivisionError:
            continue
        memoized = BulkRule(feature)
        for count in (1, 0, 5, 200):
            numbers = np.array(rng.choices(range(len(space)), k=count), dtype=int)
            found = memoized(space.columns(space.positions(numbers)))
            assert found.astype(float).tolist() == [expected[number] for number in numbers]
        compared += 1
    assert compared > 50


def swallows_errors(c):
    try:
        return c["A"] == 1 or c["B"] == 2
    except BaseException:
        return True


def assigns(c):
    c["A"] += c["B"]
    return c["A"] > 3


def matches(c):
    match c:
        case {"A": 2, "B": b}:
            return b > 1
    return False


@pytest.mark.parametrize(
    "constraint",
    [
        lambda c: sum(c.values()) < 5,
        lambda c: c["A"] == 1 or math.prod(c[name] for name in c) < 5,
        lambda c: c["A"] == 1 or dict(c)["B"] == 2,
        lambda c: c.copy()["B"] == 2,
        lambda c: copy.deepcopy(c)["B"] == 2,
        lambda c: (c | {"A": 0})["B"] == 2,
        lambda c: SimpleNamespace(**c).B == 2,
        lambda c: c != {"A": 2, "B": 2, "C": 0},
        lambda c: "2" in json.dumps(c),
        lambda c: "2" in f"{c}",
        lambda c: isinstance(c, dict) and c["B"] == 2,
        lambda c: dict.get(c, "B") == 2,
        lambda c: c.get("B", 0) + c.get("Z", 1) == len(c) and "C" in c,
        lambda c: eval("A * B < 4", {}, c),
        lambda c: eval("A * B < 4", c),
        lambda c: c.pop("B") == 2,
        lambda c: "text" if c["B"] == 2 else None,
        lambda c: c["A"] == 1 or c,
        swallows_errors,
        assigns,
        matches,
    ],
)
def test_a_constraint_may_use_its_configuration_as_any_dict(constraint):
    values = {"A": (1, 2, 3), "B": (1, 2, 3), "C": (0, 1)}
    assert list(ParameterSpace(values, [constraint])) == [
        c for c in product(values) if constraint(dict(c))
    ]


def test_a_sum_of_booleans_counts_in_a_sparse_space():
    powers = [2**n for n in range(10)]
    values = dict.fromkeys("UVWXYZ", powers) | dict.fromkeys("AB", (False, True))
    constraints = [lambda c, a=a, b=b: c[a] * c[b] == 64 for a, b in ("UV", "WX", "YZ")]
    assert len(ParameterSpace(values, [*constraints, lambda c: c["A"] + c["B"] <= 1])) == 7**3 * 3


def test_a_constraint_is_called_for_the_values_that_it_reads_and_not_for_the_whole_product():
    calls = []

    def constraint(c):
        calls.append(None)
        return c["B"] < c["E"]

    assert len(ParameterSpace(dict.fromkeys(NAMES, range(10)), [constraint])) == 45 * 10**3
    assert 100 <= len(calls) <= 110


def test_an_error_names_a_configuration_that_causes_it():
    values = {"A": (1, 2), "B": (2, 1, 0), "C": (5, 6)}
    constraints = [lambda c: c["C"] == 6, lambda c: c["A"] == 1 or 4 // c["B"]]
    with pytest.raises(InputError, match=r"ZeroDivisionError.*'A': 2, 'B': 0, 'C': 6"):
        ParameterSpace(values, constraints)
    with pytest.raises(InputError, match="parameter 'D'"):
        ParameterSpace(values, [lambda c: c["D"]])
    with pytest.raises(InputError, match=r"one value.*gives \[1, 2\]"):
        ParameterSpace(values, [lambda c: [c["A"], c["B"]]])


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_bitwise_inversion_is_always_true_and_gets_a_warning():
    with pytest.warns(UserWarning, match="write `not`"):
        assert len(ParameterSpace({"A": (1, 2, 3)}, [lambda c: ~(c["A"] > 2)])) == 3


def test_columns_preserve_large_integers():
    space = ParameterSpace({"A": (-1, 2**63 + 1)})
    assert space.columns(space.positions([0, 1]))["A"].tolist() == [-1, 2**63 + 1]
