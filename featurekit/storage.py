"""Atomic file writing, and the formats of featurekit's own files, which are read back without running code."""

import csv
import functools
import hashlib
import io
import json
import math
import os
import re
import secrets
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
import msgspec.inspect
import numpy as np
import safetensors.numpy

from featurekit.errors import InputError

Arrays = dict[str, np.ndarray]
RECORD_FORMAT = b"fk01"
NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"-\d+(\.\d+)?(e[+-]\d+)?")
_MIN_AGE_NS = 2 * 10**9  # the coarsest resolution of time stamps
_type_info = functools.cache(msgspec.inspect.type_info)


def write(path: Path, content: bytes | str, *, durable: bool = True) -> None:
    """Write a file atomically. What can be computed again need not be `durable` across a power cut."""
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as stream:
            stream.write(content.encode() if isinstance(content, str) else content)
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        partial.replace(path)
    except OSError as error:
        raise write_error(path, error) from error
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def write_error(path: Path, error: OSError) -> InputError:
    """Return the InputError to raise when a file cannot be written."""
    return InputError(
        f"{path} cannot be written: {error.strerror}. Make room, close any program that holds it, or name a writable "
        "folder with --out. Finished work is kept."
    )


def to_jsonable(value: Any) -> Any:
    """Convert dataclasses, Structs and arrays to JSON-compatible values. A number that is not finite becomes None."""
    return _without_nan(msgspec.to_builtins(value, str_keys=True, enc_hook=_builtin))


def from_jsonable(kind: Any, stored: Any, keys: Mapping[str, str] | None = None) -> Any:
    """Convert what `to_jsonable` gave back into the type `kind`.

    `keys` has the fields that were stored under other names. It raises msgspec.ValidationError, a ValueError,
    if the value does not fit the type.
    """
    return msgspec.convert(_convertible(stored, _type_info(kind), keys or {}), kind, str_keys=True)


def with_keys_renamed(stored: Any, keys: Mapping[str, str]) -> Any:
    """What `to_jsonable` gave, with these keys replaced at every depth."""
    if isinstance(stored, dict):
        return {keys.get(key, key): with_keys_renamed(item, keys) for key, item in stored.items()}
    return [with_keys_renamed(item, keys) for item in stored] if isinstance(stored, list) else stored


def _builtin(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"{type(value).__name__} cannot be stored.")


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def _convertible(stored: Any, kind: msgspec.inspect.Type, keys: Mapping[str, str]) -> Any:
    """A stored value with each field under its own name, and NaN for None where the type allows only a float."""
    if stored is None:
        return math.nan if isinstance(kind, msgspec.inspect.FloatType) else None
    if isinstance(kind, msgspec.inspect.UnionType):
        return functools.reduce(lambda value, member: _convertible(value, member, keys), kind.types, stored)
    if isinstance(stored, list) and isinstance(kind, msgspec.inspect.CollectionType):
        return [_convertible(item, kind.item_type, keys) for item in stored]
    if isinstance(stored, dict) and isinstance(kind, msgspec.inspect.DictType):
        return {key: _convertible(item, kind.value_type, keys) for key, item in stored.items()}
    if isinstance(stored, dict) and isinstance(kind, msgspec.inspect.StructType | msgspec.inspect.DataclassType):
        fields = {keys.get(field.encode_name, field.encode_name): field for field in kind.fields}
        present = fields.keys() & stored.keys()
        return stored | {fields[key].encode_name: _convertible(stored[key], fields[key].type, keys) for key in present}
    return stored


def write_json(path: Path, content: Any, *, durable: bool = True) -> None:
    """Write anything that `to_jsonable` accepts to a JSON file, atomically."""
    write(path, json.dumps(to_jsonable(content), indent=1, ensure_ascii=False) + "\n", durable=durable)


def read_json(path: Path, version: int) -> dict[str, Any]:
    """Read one of featurekit's JSON files, whose `format` must be `version` or an earlier one."""
    try:
        content = json.loads(path.read_bytes())
        stated = content["format"]
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Name the folder that featurekit wrote.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Name the folder that featurekit wrote.") from error
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Restore it from a copy, or run the study again.") from error
    if stated not in range(1, version + 1):
        raise InputError(f"{path} has format {stated}, and this release reads up to {version}. Upgrade featurekit.")
    return content


def write_record(path: Path, arrays: Arrays, facts: Any = None, *, durable: bool = False) -> None:
    """Write arrays and a little JSON to one file with a checksum. Cache entries and checkpoints have this form."""
    text = np.frombuffer(json.dumps(to_jsonable(facts)).encode(), np.uint8)
    body = pack({**arrays, "": text})
    write(path, _record_header(body) + body, durable=durable)


def read_record(path: Path) -> tuple[Arrays, Any] | None:
    """Read the arrays and JSON that `write_record` wrote. Return None if the file is missing or damaged."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return None
    body = content[8:]
    if not body or _record_header(body) != content[:8]:
        return None
    arrays = safetensors.numpy.load(body)
    return arrays, json.loads(arrays.pop("").tobytes())


def _record_header(body: bytes) -> bytes:
    """Return a record's 8-byte header: the format tag and the CRC-32 of its body."""
    return RECORD_FORMAT + zlib.crc32(body).to_bytes(4)


def arrays_under(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays named 'prefix/...', with that prefix removed from their names."""
    return {name.removeprefix(f"{prefix}/"): array for name, array in arrays.items() if name.startswith(f"{prefix}/")}


def prefixed(prefix: str, arrays: Arrays) -> Arrays:
    """Return the arrays with 'prefix/' added to their names."""
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def pack(arrays: Arrays) -> bytes:
    """Serialise arrays in the safetensors format."""
    return safetensors.numpy.save({name: np.asarray(array, order="C") for name, array in arrays.items()})


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write a CSV file, escaping text that a spreadsheet would take for a formula. `unescaped` undoes that."""
    stream = io.StringIO()
    writer = csv.writer(stream)
    for row in (header, *rows):
        writer.writerow([_escaped(cell) if isinstance(cell, str) else cell for cell in row])
    text = stream.getvalue()
    write(path, text.encode("utf-8" if text.isascii() else "utf-8-sig"))  # Excel needs the BOM to read accents


def _escaped(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


def unescaped(text: str) -> str:
    """Remove the apostrophe that `write_csv` puts before text that looks like a formula."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def digest(*items: Any) -> str:
    """Return a hash, in 32 hexadecimal digits, of some arrays and JSON-like values."""
    total = hashlib.sha256()
    for item in items:
        if isinstance(item, np.ndarray):
            total.update(f"{item.dtype}{item.shape}".encode())
            total.update(np.ascontiguousarray(item).data)
        else:
            total.update(json.dumps(to_jsonable(item), sort_keys=True).encode())
    return total.hexdigest()[:32]


def file_digest(path: Path) -> str:
    """Return a file's SHA-256 hash in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_stamp(status: os.stat_result) -> tuple[int, ...]:
    """Return a file's size, time stamps and inode, by which a change is noticed once the file `has_settled`."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def has_settled(status: os.stat_result) -> bool:
    """Return whether a file was written so long ago that any further change will show in its time stamps."""
    return time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns) > _MIN_AGE_NS


def safe_name(text: str) -> str:
    """Turn text into a folder name without special characters. If that changes it, a short hash is appended."""
    name = re.sub(r"[^\w.+-]", "-", text).strip(".")[:80]
    return name if name == text else f"{name}-{digest(text)[:6]}"
