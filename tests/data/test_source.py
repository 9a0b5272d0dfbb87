"""Decompression, decoding, the size limit and format detection."""

import bz2
import gzip
import io
import lzma
import os
import pickle
import threading
import zipfile
from compression import zstd

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from convexsvm.data import read, source
from convexsvm.errors import InputError, TooLargeError

TABLE = "dose,state\n0.5,ill\n1.5,ill\n4,well\n"
X = [[0.5], [1.5], [4]]
LEGACY_TABLES = {
    "gbk": "年龄,姓,结果\n"
    + "".join(f"{20 + 3 * i},{'何侯'[i % 2]},{'否是'[i > 3]}\n" for i in range(8)),
    "shift_jis": "長さ,組,判定\n"
    + "".join(f"{i * 1.5},{'イツ'[i % 2]},{['陰性', '陽性'][i > 3]}\n" for i in range(8)),
    "cp1251": "возраст;группа;итог\n"
    + "".join(f"{i};{['север', 'юг'][i % 2]};{['нет', 'да'][i > 3]}\n" for i in range(8)),
    "cp1252": "Größe;Stadt;Zustand\n"
    + "".join(f"{i};{['Köln', 'Zürich'][i % 2]};{['schön', 'übel'][i > 3]}\n" for i in range(8)),
}
compressors = pytest.mark.parametrize("codec", [gzip, bz2, lzma, zstd], ids=lambda c: c.__name__)


@pytest.mark.parametrize("encoding", LEGACY_TABLES)
def test_legacy_encoding_matches_utf8(write_file, encoding):
    expected = read(write_file(LEGACY_TABLES[encoding]))
    actual = read(write_file(LEGACY_TABLES[encoding], encoding))
    assert (actual.feature_names, actual.classes) == (expected.feature_names, expected.classes)
    assert_array_equal(actual.X, expected.X)
    assert_array_equal(actual.y, expected.y)
    detected = actual.to_dict()["encoding"]
    assert any(detected in note and "--encoding" in note for note in actual.notes)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32"])
@pytest.mark.parametrize("word", ["é", "−", "ł", "東京"])
def test_unicode_encoding_is_detected(write_file, encoding, word):
    assert read(write_file(TABLE.replace("well", word), encoding)).classes == ("ill", word)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_late_non_ascii_character_is_detected(write_file, encoding):
    data = read(write_file("x,y\n" + "1.5,plain\n" * 220_000 + "2,café\n", encoding))
    assert data.classes == ("café", "plain")


@pytest.mark.parametrize(("encoding", "word"), [("cp1252", "m²"), ("mac_roman", "ç")])
def test_encoding_option_overrides_detection(write_file, encoding, word):
    data = read(write_file(f"x,y\n1,-\n2,{word}\n", encoding), encoding=encoding)
    assert data.classes == ("-", word)
    assert f"The encoding is {encoding}." in data.notes


@pytest.mark.parametrize("template", ["{} €", "£{}", "1\xa0{}"])
@pytest.mark.parametrize("header", ["preço;y", "âge;y", "area m²;y", "ålder;y"])
def test_misdetected_code_page_never_changes_numbers(write_file, header, template):
    records = "".join(f"{template.format(100 + i % 3)};{['no', 'sí'][i % 2]}\n" for i in range(12))
    expected = read(write_file(f"{header}\n{records}")).X
    path = write_file(f"{header}\n{records}", "cp1252")
    try:
        actual = read(path).X
    except InputError as error:
        assert "--encoding" in str(error)
        actual = read(path, encoding="cp1252").X
    assert expected.shape == (12, 1)
    assert_array_equal(actual, expected)


@pytest.mark.parametrize(("encoding", "values"), [("cp932", "アヂン"), ("gbk", "何侯王")])
def test_misdetected_code_page_never_merges_categories(write_file, encoding, values):
    records = "".join(f"{i}.5,{values[i % 3]},{i % 2}\n" for i in range(12))
    try:
        assert read(write_file(f"a,b,c\n{records}", encoding)).X.shape == (12, 4)
    except InputError as error:
        assert "--encoding" in str(error)


@pytest.mark.parametrize("encoding", ["utf-8", "no-such-codec", "base64", "utf-16"])
def test_wrong_encoding_option_is_rejected(write_file, encoding):
    with pytest.raises(InputError, match=f"{encoding}.*--encoding"):
        read(write_file("x,y\n1,a\n2,é\n\n", "cp1252"), encoding=encoding)


@compressors
@pytest.mark.parametrize("content", [TABLE, "-1 1:0.5\n-1 1:1.5\n1 1:4\n"], ids=["csv", "libsvm"])
def test_compressed_file_with_several_members(write_file, codec, content):
    members = codec.compress(content[:12].encode()) + codec.compress(content[12:].encode())
    data = read(write_file(members))
    assert_array_equal(data.X @ np.ones(1), [0.5, 1.5, 4])
    assert_array_equal(data.y, [-1, -1, 1])


@compressors
def test_truncated_compressed_file_is_rejected(write_file, codec):
    with pytest.raises(InputError, match="truncated or corrupt"):
        read(write_file(codec.compress(TABLE.encode())[:-5]))


@compressors
def test_size_limit_applies_after_decompression(write_file, monkeypatch, codec):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 1000)
    path = write_file(codec.compress((TABLE + "4,well\n" * 1000).encode()))
    assert path.stat().st_size < 1000
    with pytest.raises(TooLargeError):
        read(path)


def test_size_limit_applies_to_plain_file(write_file, monkeypatch):
    monkeypatch.setattr(source, "MAX_FILE_BYTES", 10)
    with pytest.raises(TooLargeError):
        read(write_file(TABLE))


def test_unsupported_binary_file_is_rejected(write_file):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("table.csv", TABLE)
    for content in [archive.getvalue(), gzip.compress(pickle.dumps({"X": X}))]:
        with pytest.raises(InputError, match="binary"):
            read(write_file(content))


@pytest.mark.parametrize(("name", "message"), [("absent", "No such file"), ("", "directory")])
def test_unreadable_path_is_rejected(tmp_path, name, message):
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("name", ["table.libsvm", "table.gz", "table.xlsx"])
def test_extension_is_ignored(write_file, name):
    assert_array_equal(read(write_file(TABLE, name=name)).X, X)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_read(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[TABLE], daemon=True).start()
    assert_array_equal(read(pipe).X, X)
