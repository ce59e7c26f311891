"""The JSON number parser against Python's `float`, bit for bit."""

import json
import random
from decimal import Decimal, localcontext

import numpy as np
import pytest

from bregma.errors import InputError
from bregma.inputs.json_parser import parse_json
from bregma.limits import Limits


def parse_text(text):
    return parse_json(text.encode(), Limits(), "The body", {"data": True})


def generate_number_literals():
    rng, text_rng = np.random.default_rng(0), random.Random(0)
    doubles = rng.integers(2**63, size=40_000).view(np.float64)
    doubles = [*doubles[doubles < 1e308].tolist(), *rng.normal(size=40_000).tolist()]
    yield from map(repr, doubles)
    yield from (
        f"{value:.{text_rng.randrange(25)}{text_rng.choice('eEf')}}" for value in doubles[::2]
    )
    for value in doubles[::10]:  # At and near the midpoint of adjacent doubles.
        with localcontext(prec=800):
            midpoint = (Decimal(value) + Decimal(np.nextafter(value, np.inf))) / 2
        yield from (f"{midpoint:.{digits}e}" for digits in (16, 17, 18, 19, 770))
    yield from (str(2**bits + step) for bits in range(50, 70) for step in range(-9, 1100))
    yield from ("-0.0", "0e999", "1e-999", "5e-324", "1e+0000000000002", f"0.{'0' * 400}1e400")
    yield from ("9999999999999999999e280", "1e-280", f"1e-{2**64}", "1.7976931348623157e308")


def test_numbers_are_correctly_rounded():
    texts = list(generate_number_literals())
    values = parse_text(f'{{"data":[{",".join(texts)}]}}')["data"]
    assert values.tobytes() == np.array(list(map(float, texts))).tobytes()


@pytest.mark.parametrize("shape", [(1, 1), (30_000, 1), (9000, 7), (2, 40_000)])
@pytest.mark.parametrize("indent", [None, "\t\r "])
@pytest.mark.parametrize("trailing_fields", [{}, {"k": [1, 2]}])
def test_rows_are_read_across_blocks(shape, indent, trailing_fields):
    rows = np.random.default_rng(0).normal(size=shape)
    fields = parse_text(json.dumps({"data": rows.tolist(), **trailing_fields}, indent=indent))
    assert fields.pop("data").tolist() == rows.tolist()
    assert fields == trailing_fields


def test_fuzzed_json_matches_standard_library():
    text_rng = random.Random(0)
    original = '{"a":"\\"]","data":[[1,-2.5e1,null], [0.25,0,10]] ,"k":[3]}'
    for _ in range(30_000):
        text = original
        for _ in range(text_rng.randint(1, 3)):
            index = text_rng.randrange(len(text))
            new = text_rng.choice(["", "", *'[],"{}:-+.eE01n \n\x0c\\', "é"])
            text = text[:index] + new + text[index + text_rng.randrange(3) :]
        try:
            expected = json.dumps(json.loads(text, parse_int=float), allow_nan=False)
        except ValueError:
            with pytest.raises(InputError):
                parse_text(text)
        else:
            actual = json.dumps(parse_text(text), default=np.ndarray.tolist).replace("NaN", "null")
            assert json.loads(actual) == json.loads(expected), text
