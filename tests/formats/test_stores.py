"""Jobs whose input and output are in an S3-compatible server, or in another file system."""

import gzip
import os
import uuid

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from support.command import fastmr_command
from support.reading import pairs_of, saved, values_of
from support.s3 import s3_server

import fastmr
from fastmr.storage import store_folder

count_words = fastmr.Job(lambda _, line: [(word, 1) for word in line.split()], sum)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with s3_server(tmp_path_factory.mktemp("s3")) as environment, pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        endpoint = environment["AWS_ENDPOINT_URL"]
        yield fs.S3FileSystem(endpoint_override=endpoint, region="us-east-1", allow_bucket_creation=True)


@pytest.fixture
def bucket(s3):
    name = uuid.uuid4().hex
    s3.create_dir(name)
    return name


def put(filesystem, path, content):
    with filesystem.open_output_stream(path, compression=None) as stream:
        stream.write(content)


def objects(filesystem, folder):
    infos = filesystem.get_file_info(fs.FileSelector(folder, recursive=True, allow_not_found=True))
    files = (info.path for info in infos if info.is_file)
    return {path.removeprefix(f"{folder}/"): filesystem.open_input_file(path).read() for path in files}


def test_input_and_output_by_url(s3, bucket):
    put(s3, f"{bucket}/año [1]/a b.txt", b"to be\n" * 100)
    put(s3, f"{bucket}/año [1]/deep/b.txt.gz", gzip.compress(b"or not\n"))
    put(s3, f"{bucket}/año [1]/_notes", b"unread\n")
    result = count_words.run(f"s3://{bucket}/año [1]/", f"s3://{bucket}/out", split_size=200, reducers=1, workers=2)
    assert result.files == [f"s3://{bucket}/out/part-00000"]
    stored = objects(s3, f"{bucket}/out")
    assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000"]
    assert stored["part-00000"] == b"be\t100\nnot\t1\nor\t1\nto\t100\n"
    assert len(list(fastmr.Job().collect(result, inline=True))) == 4
    assert fastmr_command("grep", "not", f"s3://{bucket}/*/**/*.gz").stdout == b"or not\n"


def test_tables_are_split_and_written(s3, bucket):
    rows = [{"n": n} for n in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), f"{bucket}/in.parquet", filesystem=s3, row_group_size=100)
    put(s3, f"{bucket}/in.csv", b'a\n"x\ny"\nz\n')
    assert values_of(fastmr.Csv(f"s3://{bucket}/in.csv"), 3) == [{"a": "x\ny"}, {"a": "z"}]
    job = fastmr.Job(lambda _, row: [("total", row["n"])], sum)
    options = {"split_size": 100, "reducers": 2, "output_format": "parquet", "inline": True}
    job.run(fastmr.Parquet(f"{bucket}/in.parquet", filesystem=s3), (s3, f"{bucket}/out"), **options)
    assert pq.read_table(f"{bucket}/out", filesystem=s3).to_pylist() == [{"key": "total", "value": 44850}]


def test_credentials_in_a_url_stay_out_of_names(s3, bucket):
    put(s3, f"{bucket}/in", b"x")
    options = f"?region=us-east-1&endpoint_override={os.environ['AWS_ENDPOINT_URL']}"
    assert pairs_of(fastmr.WholeFiles(f"s3://me:hush@{bucket}/i?{options}")) == [(f"s3://{bucket}/in", b"x")]
    out = f"s3://me:hush@{bucket}/out{options}"
    result = count_words.run(f"s3://me:hush@{bucket}/in{options}", out, inline=True)
    assert b"hush" not in b"".join(objects(s3, f"{bucket}/out").values())
    assert values_of(fastmr.Text(result)) == ["x\t1"]


@pytest.mark.parametrize("failures", [1, 100])
def test_an_exception_in_the_middle_of_an_upload_leaves_nothing_partial(s3, bucket, failures):
    def mapper(*_):
        yield from ((b"x" * 999_999, None) for _ in range(12))  # More than one part of a multipart upload.
        if fastmr.context().attempt < failures:
            raise OSError("half way")
        yield b"end", None

    def run():
        options = {"reducers": 0, "output_format": fastmr.RawOutput(), "workers": 1}
        fastmr.Job(mapper).run(fastmr.Items([0]), f"s3://{bucket}/out", **options)

    if failures == 1:
        run()
        stored = objects(s3, f"{bucket}/out")
        assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000"]
        assert len(stored["part-00000"]) == 12_000_004
    else:
        with pytest.raises(fastmr.Error, match="half way"):
            run()
        assert not [name for name in objects(s3, f"{bucket}/out") if "part-" in name or name == "_SUCCESS"]


def test_existing_output_is_refused_or_replaced_whole(s3, bucket):
    out, words = f"s3://{bucket}/out", fastmr.Items(["a b c"])
    count_words.run(words, out, reducers=3, inline=True)
    with pytest.raises(fastmr.UsageError, match="overwrite"):
        count_words.run(words, out, inline=True)
    with pytest.raises(fastmr.UsageError, match="input"):
        count_words.run(out, out, overwrite=True, inline=True)
    count_words.run(words, out, reducers=1, overwrite=True, inline=True)
    assert sorted(objects(s3, f"{bucket}/out")) == ["_SUCCESS", "_report.json", "part-00000"]


def test_a_missing_input_or_bucket_is_named(bucket):
    with pytest.raises(fastmr.InputError, match=f"s3://{bucket}/in does not exist"):
        count_words.run(f"s3://{bucket}/in", f"s3://{bucket}/out", inline=True)
    with pytest.raises(fastmr.Error, match="bucket does not exist"):
        count_words.run(fastmr.Items(["a"]), "s3://absent/out", inline=True)


def test_an_object_too_large_to_copy_is_moved_all_the_same(s3, bucket, monkeypatch):
    monkeypatch.setattr(store_folder, "_LARGEST_COPY", 3)
    put(s3, f"{bucket}/out/staged.gz", b"content")
    store_folder.destination(f"s3://{bucket}/out").move("staged.gz", "part.gz")
    assert objects(s3, f"{bucket}/out") == {"part.gz": b"content"}


@pytest.mark.parametrize("library", ["pyarrow", "fsspec", "URL"])
def test_any_file_system(tmp_path, library):
    saved(tmp_path, "in/a.txt", "b a\nb\n")
    if library == "URL":
        input, output = f"file://{tmp_path}/in/*.txt", f"file://{tmp_path}/out"
    else:
        make = {"pyarrow": fs.SubTreeFileSystem, "fsspec": lambda root, _: fsspec.filesystem("dir", path=root)}
        filesystem = make[library](str(tmp_path), fs.LocalFileSystem())
        input, output = fastmr.Text("in/*.txt", filesystem=filesystem), (filesystem, "out")
    result = count_words.run(input, output, split_size=3, reducers=1, workers=2)
    assert (tmp_path / "out" / "part-00000").read_text() == "a\t1\nb\t2\n"
    assert sorted(os.listdir(tmp_path / "out")) == ["_SUCCESS", "_report.json", "part-00000"]
    assert values_of(fastmr.Text(result)) == ["a\t1", "b\t2"]
