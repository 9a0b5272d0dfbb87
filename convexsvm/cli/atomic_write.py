"""Atomic replacement of an output file."""

import os
import secrets
import shutil
from pathlib import Path


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` as UTF-8, so that `path` holds either its previous content or all of `text`.

    A symlink is followed, and an existing file keeps its permissions.
    """
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        path.write_text(text, encoding="utf-8")
        return

    target = path.resolve()
    # Not tempfile: it creates files with mode 0600, and a new report must follow the umask.
    temporary_path = target.with_name(f".convexsvm-{secrets.token_hex(8)}.tmp")
    try:
        with temporary_path.open("x", encoding="utf-8") as file:
            if target.exists():
                shutil.copymode(target, temporary_path)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)
