import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hepgamma import InputError
from hepgamma.io.expression import Expression

COLUMNS = {"a": np.array([1.0, 2.0, 3.0]), "n": np.array([0, 4, 9], dtype=np.uint8), "flag": np.array([1, 0, 1])}


def column(name, element):
    return COLUMNS[name]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a > 1 && n < 9", [0, 1, 0]),
        ("(a > 1) & (n < 9)", [0, 1, 0]),
        ("a > 1 & n < 9", [0, 1, 0]),
        ("a > 1 and\n n < 9", [0, 1, 0]),
        ("a < 2 || a > 2 && n == 0", [1, 0, 0]),
        ("!flag", [0, 1, 0]),
        ("~(a != 2)", [0, 1, 0]),
        ("flag == true", [1, 0, 1]),
        ("1 < a < 3", [0, 1, 0]),
        ("TMath::Abs(a - 3) < 0.5", [0, 0, 1]),
        ("a^2 == n", [0, 1, 1]),
        ("n - 5 < 0", [1, 1, 0]),
    ],
)
def test_cuts_in_either_spelling(text, expected):
    assert Expression(text).passes(column).tolist() == expected


@pytest.mark.parametrize(
    "text",
    ["__import__('os').getcwd()", "a.sum()", "lambda: 1", "[a for a in n]", "'a'", "a = 1", "a >", "-" * 3000 + "a"],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        Expression(text)


@pytest.mark.parametrize("text", ["n & 4", "n & 1", "a"])
def test_numbers_do_not_pass_for_conditions(text):
    with pytest.raises(InputError, match="true or false"):
        Expression(text).passes(column)


@given(st.text(alphabet="an1.e+-*/^%<>=!&|~()[], ", max_size=12))
def test_any_text_gives_a_value_or_a_clear_error(text):
    try:
        values = Expression(text).values(lambda name, element: COLUMNS["a"])
    except InputError:
        return
    assert values.shape in ((), (3,))
