"""From a path to bytes and text: decompression, the size limit, and decoding."""

import importlib
import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from convexsvm.errors import InputError, TooLargeError

type FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 2**30
_DETECTION_BYTES = 2**21

_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    "bz2": rb"BZh\d(1AY&SY|\x17rE8P)",
    "lzma": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}


def read_bytes(path: FilePath) -> bytes:
    """Return the content of a file or a pipe, decompressed if it has a known signature."""
    try:
        with open(path, "rb") as file:
            check_size(file_size := os.fstat(file.fileno()).st_size)
            content = file.read() if file_size else _read_limited(file)  # a pipe has no size
    except OSError as error:
        raise InputError(f"{error.strerror}. Pass the path of a readable file.") from None
    for codec, signature in _COMPRESSION_SIGNATURES.items():
        if re.match(signature, content):
            with translate_errors(f"{codec} data"):
                module = importlib.import_module(f"compression.{codec}")
                return _read_limited(module.open(io.BytesIO(content)))
    return content


def decode_text(content: bytes, encoding: str | None = None) -> tuple[str, str]:
    """Return the text with LF line endings, and its encoding, which is detected unless given."""
    import chardet

    is_evidence_late = content[: _DETECTION_BYTES // 2].isascii() and not content.isascii()
    max_bytes = len(content) if is_evidence_late else _DETECTION_BYTES
    encoding = encoding or chardet.detect(content, max_bytes=max_bytes)["encoding"]
    if encoding is None:
        raise InputError(
            "this binary format is not supported, and pickles are never loaded. Save the data as "
            "CSV, LIBSVM, ARFF, .xlsx, Parquet, .mat or .npz. If it is text, pass --encoding."
        )
    try:
        text = content.decode(encoding).removeprefix("\ufeff")
    except (LookupError, ValueError) as error:
        raise InputError(f"cannot decode as {encoding!r} ({error}). Pass --encoding.") from None
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\0" in text:  # pandas would truncate the field
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"line {line} has a NUL character when decoded as {encoding!r}. The file is binary or "
            "corrupt, or needs another --encoding."
        )
    if not text or text.isspace():
        raise InputError("the file is empty. Check the export that wrote it.")
    return text, encoding.lower()


def iterate_lines(text: str) -> Iterator[str]:
    """Yield the lines of `text` without splitting or copying all of it."""
    return (match[0] for match in re.finditer(r"(?m)^.*", text))


def check_size(byte_count: int) -> None:
    if byte_count > MAX_FILE_BYTES:
        raise TooLargeError(
            f"the uncompressed data exceeds the limit of {MAX_FILE_BYTES / 2**30:g} GiB. "
            "Save a subset of the samples, or load the data yourself and pass the arrays."
        )


def import_optional(module_name: str, extra: str) -> ModuleType:
    """Import a reader library that the extra `extra` installs."""
    try:
        return importlib.import_module(module_name)
    except ImportError:
        raise InputError(
            f"this format needs {module_name.partition('.')[0]}. "
            f"Install it with: pip install 'convexsvm[{extra}]'"
        ) from None


@contextmanager
def translate_errors(format_name: str) -> Iterator[None]:
    """Raise InputError for whichever exception a library raises on malformed input."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:
        raise InputError(
            f"cannot read the {format_name}: {str(error)[:200]!r}. "
            "The file may be truncated or corrupt."
        ) from error


@contextmanager
def prefix_errors(prefix: FilePath) -> Iterator[None]:
    """Put `prefix` before the message of any InputError."""
    text = str(prefix)
    try:
        yield
    except InputError as error:
        raise type(error)(f"{text if text.isprintable() else repr(text)}: {error}") from None


def _read_limited(stream: io.BufferedIOBase) -> bytes:
    # One read(MAX_FILE_BYTES) would allocate that much for a file of any size.
    buffer = io.BytesIO()
    while block := stream.read(2**22):
        buffer.write(block)
        check_size(buffer.tell())
    return buffer.getvalue()
