import pytest

from fastmr import UsageError
from fastmr.cli.parser import RUN_FLAGS
from fastmr.options import Options
from fastmr.sizes import parse_size


@pytest.mark.parametrize(
    ("given", "size"),
    [(7, 7), ("7", 7), ("7B", 7), ("256MB", 256 << 20), (" 1.5 gb ", 3 << 29), ("64k", 64 << 10), ("2MiB", 2 << 20)],
)
def test_sizes(given, size):
    assert parse_size(given) == size


def test_decimal_sizes():
    assert [parse_size(size, base=1000) for size in ("0.29GB", "1KiB")] == [290_000_000, 1024]


@pytest.mark.parametrize("given", [0, -1, True, 1.5, "", "MB", "-1MB", "1XB", "1,5GB", "9" * 5000, None])
def test_what_is_not_a_size(given):
    with pytest.raises(UsageError, match="memory must be a positive number of bytes"):
        parse_size(given, "memory")


def test_every_flag_is_an_option():
    flags = {name for group in RUN_FLAGS.values() for name in group}
    assert flags <= set(Options.__struct_fields__)
    assert Options.parse(dict.fromkeys(flags)) == Options()


def test_values_are_brought_into_one_form(tmp_path):
    options = Options.parse({"scratch": tmp_path, "memory": "1MB", "map_tasks": 3, "files": [tmp_path / "a"]})
    assert (options.scratch, options.memory, options.files) == ((str(tmp_path),), 1 << 20, (f"{tmp_path}/a",))
    assert (options.map_tasks, options.inline) == ((3,), True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"reducer": 3}, "Did you mean 'reducers'"),
        ({"zzz": 3}, "The options are workers"),
        ({"workers": "2"}, "workers must be a whole number"),
        ({"workers": 0}, "nothing would run the job"),
        ({"reducers": -1}, "from 0 to 100,000"),
        ({"memory": 256}, "Give a unit"),
        ({"overwrite": "no"}, "True or False"),
        ({"task_timeout": float("nan")}, "positive number of seconds"),
        ({"shuffle_compression": "gzip"}, "'lz4' or 'zstd'"),
        ({"status": 70000}, "65,535"),
        ({"hosts": ["a", "b"]}, "hosts must be a path"),
        ({"hosts": "hosts.txt", "ray": "auto"}, "cannot be combined"),
    ],
)
def test_a_bad_option_is_refused_by_name(given, message):
    with pytest.raises(UsageError, match=message):
        Options.parse(given)
