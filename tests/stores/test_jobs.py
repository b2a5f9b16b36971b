"""Jobs whose input and output are in S3, Google Cloud Storage, Azure, or another file system."""

import gzip
import os

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from support.command import fastmr_command
from support.packing import zipped
from support.reading import pairs_of, saved, values_of

import fastmr
from fastmr.formats.listing import list_files
from fastmr.formats.stores import Store, public_name

count_words = fastmr.Job(lambda _, line: [(word, 1) for word in line.split()], sum)


def test_input_and_output_by_url(bucket):
    bucket.put("año [1]/a b.txt", b"to be\n" * 100)
    bucket.put("año [1]/deep/er/b.txt.gz", gzip.compress(b"or not\n"))
    bucket.put("año [1]/_notes", b"unread\n")
    result = count_words.run(bucket.url("año [1]/"), bucket.url("out"), split_size=200, reducers=1, workers=1)
    assert result.files == [bucket.public("out/part-00000")]
    stored = bucket.objects("out")
    assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000"]
    assert stored["part-00000"] == b"be\t100\nnot\t1\nor\t1\nto\t100\n"
    assert b"sig=" not in stored["_report.json"]
    assert len(list(fastmr.Job().collect(result, inline=True))) == 4
    assert values_of(fastmr.Text(bucket.url("*/**/*.gz"))) == ["or not"]


def test_a_command_takes_its_endpoint_and_keys_from_the_environment(s3):
    s3.put("in/a", b"to be\nor not\n")
    assert fastmr_command("grep", "not", s3.public("in")).stdout == b"or not\n"


def test_folders_without_markers_and_folders_named_as_an_object(bucket):
    keys = ["in", "in/a", "in/a/b", "in/a/c/d", "in/day=1/hour=2/e"]
    for key in [*keys, "inner", "beside/a", "beside.txt", "beside-2/b"]:
        bucket.put(key, b"x\n")
    if bucket.kind != "gs":  # Its emulator stores no empty object.
        bucket.put("in/day=1/", b"")
        bucket.put("in/day=2/", b"")
    for pattern, expected in [("in", keys), ("in/*", keys[1:]), ("in/a", keys[1:4]), ("in/*/b", ["in/a/b"])]:
        assert [file.path for file in list_files([bucket.url(pattern)])] == list(map(bucket.public, expected))
    assert [file.path for file in list_files([bucket.url("beside")])] == [bucket.public("beside/a")]


@pytest.mark.parametrize("key", ["in//b", "in/sub//deep/b"])
def test_a_name_that_pyarrow_cannot_open_is_refused_where_it_would_be_read(bucket, key):
    bucket.put("in/a.txt", b"x\n")
    bucket.put(key, b"y\n")
    for pattern in ("in", "in/*", "in/**/b"):
        with pytest.raises(fastmr.InputError, match=f"start with {bucket.public(key.partition('//')[0])}//, and"):
            list_files([bucket.url(pattern)])
    assert values_of(fastmr.Text(bucket.url("in/*.txt"))) == ["x"]


def test_tables_are_split_and_written(bucket):
    store, name = bucket.filesystem, bucket.name
    rows = [{"n": n} for n in range(300)]
    pq.write_table(pa.Table.from_pylist(rows), sink := pa.BufferOutputStream(), row_group_size=100)
    bucket.put("in.parquet", sink.getvalue().to_pybytes())
    bucket.put("in.csv", b'a\n"x\ny"\nz\n')
    assert values_of(fastmr.Csv(bucket.url("in.csv")), 3) == [{"a": "x\ny"}, {"a": "z"}]
    job = fastmr.Job(lambda _, row: [("total", row["n"])], sum)
    options = {"split_size": 100, "reducers": 2, "output_format": "parquet", "inline": True}
    result = job.run(fastmr.Parquet(bucket.url("in.parquet")), bucket.url("out"), **options)
    assert values_of(fastmr.Parquet(result)) == [{"key": "total", "value": 44850}]
    assert pq.read_table(f"{name}/out", filesystem=store).to_pylist() == [{"key": "total", "value": 44850}]


def test_a_compressed_file_and_an_archive_are_split(bucket):
    lines = b"".join(b"%d\n" % number for number in range(20_000))
    for name, content in {"in.gz": gzip.compress(lines), "in": zipped({"a": lines, "b": b"x\n"})}.items():
        bucket.put(name, content)
        text = fastmr.Text(bucket.url(name), binary=True)
        assert len(list(text.splits(40_000))) >= 3
        assert values_of(text, 40_000) == lines.splitlines() + [b"x"] * (name == "in")


def test_a_subtree_of_a_bucket(s3):
    s3.put("tree/in/deep/a", b"b a b\n")
    tree = fs.SubTreeFileSystem("tree", fs.SubTreeFileSystem(s3.name, s3.filesystem))
    count_words.run(fastmr.Text("in", filesystem=tree), (tree, "out"), inline=True)
    assert s3.objects("tree/out")["part-00000"] == b"a\t1\nb\t2\n"


def test_credentials_in_a_url_stay_out_of_names(s3):
    s3.put("in", b"x")
    pattern, source, out = (s3.url(path).replace("s3://", "s3://me:hush@") for path in ("i?", "in", "out"))
    assert pairs_of(fastmr.WholeFiles(pattern)) == [(s3.public("in"), b"x")]
    result = count_words.run(source, out, inline=True)
    assert b"hush" not in b"".join(s3.objects("out").values())
    assert values_of(fastmr.Text(result)) == ["x\t1"]


@pytest.mark.parametrize(
    "folder", ["abfss://sales@shop.dfs.core.windows.net/2024", "abfs://shop.blob.core.windows.net/sales/2024"]
)
def test_an_azure_container_is_part_of_the_name(folder):
    url = f"{folder}?sv=1&sig=hush"
    assert public_name(url) == folder
    assert Store(url).inner(f"{folder}/a") == "sales/2024/a"  # Nothing is asked of the store.


@pytest.mark.parametrize("failures", [1, 100])
def test_an_exception_in_the_middle_of_an_upload_leaves_nothing_partial(s3, failures):
    def mapper(*_):
        yield from ((b"x" * 999_999, None) for _ in range(12))  # More than one part of a multipart upload.
        if fastmr.context().attempt < failures:
            raise OSError("half way")
        yield b"end", None

    def run():
        options = {"reducers": 0, "output_format": fastmr.RawOutput(), "workers": 1}
        fastmr.Job(mapper).run(fastmr.Items([0]), s3.url("out"), **options)

    if failures == 1:
        run()
        stored = s3.objects("out")
        assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000"]
        assert len(stored["part-00000"]) == 12_000_004
    else:
        with pytest.raises(fastmr.Error, match="half way"):
            run()
        assert not [name for name in s3.objects("out") if "part-" in name or name == "_SUCCESS"]


def test_existing_output_is_refused_or_replaced_whole(bucket):
    out, words = bucket.url("out"), fastmr.Items(["a b c"])
    count_words.run(words, out, reducers=3, inline=True)
    with pytest.raises(fastmr.UsageError, match="overwrite"):
        count_words.run(words, out, inline=True)
    with pytest.raises(fastmr.UsageError, match="input"):
        count_words.run(out, out, overwrite=True, inline=True)
    count_words.run(words, out, reducers=1, overwrite=True, inline=True)
    stored = bucket.objects("out")
    assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000"]
    assert stored["part-00000"] == b"a\t1\nb\t1\nc\t1\n"


def test_a_run_that_failed_while_publishing_is_resumed(bucket, tmp_path):
    def mapper(_, word):
        with open(tmp_path / "mapped", "a") as mapped:
            mapped.write(word)
        yield word, 1

    def run(**options):
        options |= {"reducers": 3, "workers": 1, "scratch": tmp_path}
        fastmr.Job(mapper, sum).run(fastmr.Items(list("abcdefgh")), bucket.url("out"), **options)

    bucket.proxy.spoil("^(PUT|POST) .*out/part-00001", status=403, code="AccessDenied")
    with pytest.raises(fastmr.Error, match=r"(?i)denied"):
        run()
    bucket.proxy.behave()
    assert "_SUCCESS" not in bucket.objects("out")
    run(resume=True)
    stored = bucket.objects("out")
    assert sorted(stored) == ["_SUCCESS", "_report.json", "part-00000", "part-00001", "part-00002"]
    lines = b"".join(content for name, content in stored.items() if name.startswith("part")).decode().splitlines()
    assert sorted(lines) == [f"{word}\t1" for word in "abcdefgh"]
    assert (tmp_path / "mapped").read_text() == "abcdefgh"


def test_a_missing_input_is_named(bucket):
    with pytest.raises(fastmr.InputError, match=f"{bucket.public('in')} does not exist"):
        count_words.run(bucket.url("in"), bucket.url("out"), inline=True)


@pytest.mark.parametrize(
    ("bucket", "cause"), [("s3", "bucket does not exist"), ("gs", "NOT_FOUND")], indirect=["bucket"]
)
def test_a_missing_bucket_is_named(bucket, cause):
    with pytest.raises(fastmr.Error, match=f"absent/out.*{cause}"):
        count_words.run(fastmr.Items(["a"]), bucket.url("out").replace(bucket.name, "absent"), inline=True)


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
