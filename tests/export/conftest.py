import itertools

import pytest

import tostatic


@pytest.fixture
def through_a_file(tmp_path):
    """Saves a function and loads it again."""
    numbers = itertools.count()

    def round_trip(function, input_spec=None, **options):
        path = tmp_path / f"{next(numbers)}.tostatic"
        tostatic.save(function, path, input_spec, **options)
        return tostatic.load(path)

    return round_trip
