"""The files of `torch.save`: a pickle that describes tensors as views of storages, and the storages' bytes."""

import io
import math
import pickle
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np

import pydl
from pydl._C import InvalidValueError, Size, Tensor
from pydl._pickles import MAX_DEPTH, Builder, Call, External, Name, expect, parse
from pydl._tree import Joiner, Splitter, UnreadableError, from_bfloat16, to_tensor

Place = Callable[[Tensor, str], Tensor]

ZIP_START = b"PK\x03\x04"
_MAGIC = 0x1950A86A20F9469CFC6C
_MAX_UNPACKING = 10  # torch.save does not compress, but a file may have been zipped again
_MAX_REPEATED = 1 << 26  # elements of a tensor that is larger than its storage, as `expand` makes

_STORAGES = {
    "Bool": "bool", "Byte": "uint8", "Char": "int8", "Short": "int16", "Int": "int32", "Long": "int64",
    "Half": "float16", "BFloat16": "bfloat16", "Float": "float32", "Double": "float64",
}  # fmt: skip
_ELEMENTS = {f"torch.{kind}Storage": name for kind, name in _STORAGES.items()} | {
    "torch.storage.UntypedStorage": "uint8"
}
_DTYPES = {f"torch.{name}": name for name in (*_STORAGES.values(), "uint16", "uint32", "uint64")}
_TENSORS = {f"torch._utils._rebuild_tensor{version}" for version in ("", "_v2", "_v3")}
_DAMAGE = (
    ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError, EOFError, struct.error,
    zipfile.BadZipFile, zlib.error,
)  # fmt: skip


def is_torch_file(start: bytes) -> bool:
    """Whether a file's first 32 bytes are those of either format."""
    return start.startswith(ZIP_START) or (start.startswith(pickle.PROTO) and _MAGIC.to_bytes(10, "little") in start)


def _stored_type(name: str, order: str = "<") -> np.dtype:
    return np.dtype("uint16" if name == "bfloat16" else name).newbyteorder(order)  # type: ignore[arg-type]


def _describe(storage: External) -> tuple[str, str, str, int]:
    """A storage's key, element type, device and number of bytes."""
    _, kind, key, location, count = storage.fields[:5]
    name = expect(kind, Name).text.replace(".cuda.", ".")
    if name not in _ELEMENTS:
        raise UnreadableError(f"it holds a {name}, and pydl has no complex or quantised tensors")
    size = expect(count, int) * _stored_type(_ELEMENTS[name]).itemsize
    return expect(key, str), _ELEMENTS[name], expect(location, str), size


class _TensorBuilder(Builder):
    def __init__(self, size: int, fetch: Callable[[str], Any], order: str, place: Place) -> None:
        super().__init__(size)
        self._fetch, self._order, self._place = fetch, order, place
        self._storages: dict[str, tuple[str, Tensor]] = {}

    def constant(self, name: str) -> Any:
        if name in _DTYPES:
            return self._convert(b"", _DTYPES[name]).dtype
        if name.startswith(("torch.float", "torch.complex", "torch._utils._rebuild_")):
            raise UnreadableError(f"it needs {name}, and pydl reads only dense tensors of real numbers")
        return super().constant(name)

    def call(self, node: Call) -> Any:
        match node.name:
            case name if name in _TENSORS:
                return self._tensor(*node.args)
            case "torch._utils._rebuild_parameter" | "torch._utils._rebuild_parameter_with_state":
                tensor: Tensor = pydl.nn.Parameter(self.build(node.args[0]), expect(node.args[1], bool))
            case "torch._tensor._rebuild_from_type_v2" | "torch._tensor._rebuild_from_type":
                if (name := expect(node.args[0], Name).text) not in _TENSORS:
                    return self.constant(name)
                tensor = self._tensor(*expect(node.args[2], tuple))
            case "torch.Size":
                return Size(expect(size, int) for size in expect(self.build(node.args[0]), tuple, list))
            case "torch.device":
                kind, *index = self.build(node.args)
                return pydl.device(kind, *index) if kind.startswith(("cpu", "cuda")) else kind
            case "torch.torch_version.TorchVersion":
                return expect(self.build(node.args[0]), str)
            case name if isinstance(node.state, Call) and "_modules" in node.state.items[:200:2]:
                raise UnreadableError(
                    f"it holds a whole module ({name}), which takes code to rebuild. In PyTorch, save its "
                    "state_dict(); here, build the module and give that to load_state_dict()"
                )
            case _:
                return super().call(node)
        self.set_attributes(tensor, node.args[3] if len(node.args) > 3 else None)
        return tensor

    def _convert(self, data: Any, element: str) -> Tensor:
        values = np.frombuffer(data, _stored_type(element, self._order))
        return to_tensor(from_bfloat16(values) if element == "bfloat16" else values)

    def _storage(self, storage: External, dtype: Name | None) -> Tensor:
        key, element, location, size = _describe(storage)
        if dtype is not None:
            element = _DTYPES.get(dtype.text) or self.constant(dtype.text)
        if key not in self._storages:
            data = self._fetch(key)
            if len(data) != size:
                raise ValueError(f"storage {key[:20]} has {len(data)} bytes, and should have {size}")
            self._storages[key] = element, self._place(self._convert(data, element), location)
        if self._storages[key][0] != element:
            raise ValueError(f"storage {key[:20]} is given two types")
        return self._storages[key][1]

    def _tensor(self, storage: Any, offset: Any, shape: Any, strides: Any, grad: Any = False, *rest: Any) -> Tensor:
        # After the hooks, which are always empty, come a dtype (version 3) and the flags of a lazy negation.
        flat = self._storage(expect(storage, External), next((x for x in rest if isinstance(x, Name)), None))
        if any(self.build(flags).get("neg") for flags in rest[1:] if isinstance(flags, Call)):
            raise UnreadableError("it holds a lazily negated tensor; save its resolve_neg()")
        for window in storage.fields[5:6]:  # before PyTorch 0.4.1, a storage could be part of another
            offset += 0 if window is None else expect(window[1], int)
        shape, strides = ([expect(n, int) for n in expect(self.build(sizes), tuple)] for sizes in (shape, strides))
        if len(shape) > 64 or not all(0 <= n < 2**63 for n in (expect(offset, int), *shape, *strides)):
            raise ValueError("a tensor has an impossible shape, stride or offset")
        if math.prod(max(n, 1) for n in shape) > (max(len(flat), _MAX_REPEATED) if all(shape) else 2**62):
            raise UnreadableError(f"it is damaged: a tensor of shape {tuple(shape)} has only {len(flat)} values")
        if not all(shape):
            return flat.new_empty(shape, requires_grad=expect(grad, bool))
        # The stride of an axis of size 1 is arbitrary, and a huge one could overflow later arithmetic.
        strides = [min(stride, len(flat)) for stride in strides]
        return flat.as_strided(shape, strides, offset).detach().requires_grad_(expect(grad, bool))


def _read_zip(file: IO[bytes], size: int, place: Place) -> Any:
    try:
        archive = zipfile.ZipFile(file)
    except zipfile.BadZipFile as error:
        raise UnreadableError("it is cut short or damaged: the list at the end of its zip archive is gone") from error
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "constants.pkl" in entries:
        raise UnreadableError("it is a TorchScript program. In PyTorch, save its state_dict() with torch.save")
    if "data.pkl" not in entries:
        raise UnreadableError("it is a zip archive that torch.save did not write. Unpack it, or try numpy.load")
    if min(entry.header_offset for entry in entries.values()) != 0:
        raise UnreadableError("it is damaged, or holds several archives one after another")
    if (total := sum(entry.file_size for entry in entries.values())) > _MAX_UNPACKING * size:
        raise UnreadableError(f"its {size:,} bytes would unpack to {total:,}, and torch.save does not compress")

    def fetch(name: str) -> bytes:
        entry = entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("unknown compression")
        if entry.CRC == 0:  # torch.save can be told to leave checksums out; zipfile checks only those it has
            del entry.CRC
        with archive.open(entry) as member:
            return member.read(entry.file_size)

    order = {b"little": "<", b"big": ">"}[fetch("byteorder") if "byteorder" in entries else b"little"]
    text = fetch("data.pkl")
    root, _ = parse(io.BytesIO(text))
    return _TensorBuilder(len(text), lambda key: fetch(f"data/{key}"), order, place).build(root)


def _read_old(file: io.BytesIO, data: bytes, place: Place) -> Any:
    """Five pickles (a magic number, a version, facts about the machine, the value, keys), then the storages."""
    *_, (root, externals), (keys, _) = (parse(file) for _ in range(5))
    size = file.tell()
    described = [_describe(external) for external in externals if external.fields[0] == "storage"]
    sizes = {key: size for key, _, _, size in described}
    storages = {}
    for key in expect(keys, list):
        start = file.tell() + 8
        end = start + max(sizes[expect(key, str)], 0)
        if end > len(data):
            raise UnreadableError(f"it is cut short: it has {len(data)} bytes and needs at least {end}")
        storages[key] = memoryview(data)[start:end]
        file.seek(end)
    return _TensorBuilder(size, storages.__getitem__, "<", place).build(root)


def read(data: bytes, place: Place) -> tuple[Any, int]:
    """The value at the start of `data`, and the number of bytes that follow it."""
    file = io.BytesIO(data)
    try:
        if data.startswith(ZIP_START):
            return _read_zip(file, len(data), place), 0
        return _read_old(file, data, place), len(data) - file.tell()
    except _DAMAGE as error:
        raise UnreadableError(f"it is cut short or damaged ({type(error).__name__}: {str(error)[:200]})") from error


def _plain(value: Any) -> bytes:
    """The opcodes of a value that holds no tensor."""
    file = io.BytesIO()
    pickler = pickle.Pickler(file, 2)
    pickler.fast = True  # it must leave the memo alone
    pickler.dump(value)
    return file.getvalue()[2:-1]


def _global(name: str) -> bytes:
    module, _, last = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{last}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return pickle.MARK + b"".join(items) + pickle.TUPLE


def _call(name: str, *args: bytes) -> bytes:
    return _global(name) + _tuple(*args) + pickle.REDUCE


class _Emitter:
    """Turns a `Splitter`'s tree into opcodes, since `pickle` would have to import PyTorch to name its functions."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self._arrays = arrays
        self._leaves = Joiner(arrays, lambda tensor, _: tensor)
        self._memo: dict[tuple[Any, ...], int] = {}
        self.keys: dict[str, str] = {}

    def emit(self, node: Any, depth: int) -> bytes:
        if depth > MAX_DEPTH - 10:  # a tensor takes a few more levels
            raise InvalidValueError("save: the value is nested too deeply")
        if isinstance(node, list):
            return pickle.EMPTY_LIST + pickle.MARK + b"".join(self._each(node, depth)) + pickle.APPENDS
        if not isinstance(node, dict):
            return _plain(node)
        ((tag, body),) = node.items()
        match tag:
            case "tensor":
                return self._tensor(**body)
            case "dict" | "ordered_dict":
                start = pickle.EMPTY_DICT if tag == "dict" else _call("collections.OrderedDict")
                items = self._each([part for pair in body for part in pair], depth + 1)
                return start + pickle.MARK + b"".join(items) + pickle.SETITEMS
            case "tuple":
                return _tuple(*self._each(body, depth))
            case "set" | "frozenset":
                return _call(f"builtins.{tag}", self.emit(body, depth + 2))
            case "namespace":
                return _call("argparse.Namespace") + self.emit(body, depth + 1) + pickle.BUILD
            case "object_array":
                empty = _global("numpy.ndarray"), _plain((0,)), _plain("b")
                state = *map(_plain, (1, tuple(body[0]), np.dtype(object), False)), self.emit(body[1], depth + 2)
                return _call("numpy.core.multiarray._reconstruct", *empty) + _tuple(*state) + pickle.BUILD
            case "size":
                return _call("torch.Size", _plain(tuple(body)))
            case "dtype":
                return _global(f"torch.{body}")
            case "device":
                return _call("torch.device", _plain(body))
        return _plain(self._leaves.join(node))

    def _each(self, nodes: list[Any], depth: int) -> Iterator[bytes]:
        return (self.emit(node, depth + 1) for node in nodes)

    def _tensor(self, name: str, device: str, requires_grad: bool, parameter: bool) -> bytes:
        if (identity := (name, requires_grad, parameter)) in self._memo:
            return pickle.LONG_BINGET + struct.pack("<I", self._memo[identity])
        array, hooks = self._arrays[name], _call("collections.OrderedDict")
        kind = next(kind for kind, element in _ELEMENTS.items() if element == array.dtype.name)
        key = self.keys.setdefault(name, str(len(self.keys)))
        storage = _tuple(_plain("storage"), _global(kind), *map(_plain, (key, device, array.size))) + pickle.BINPERSID
        strides = tuple(math.prod(array.shape[axis + 1 :]) for axis in range(array.ndim))
        geometry = map(_plain, (0, array.shape, strides, requires_grad and not parameter))
        code = _call("torch._utils._rebuild_tensor_v2", storage, *geometry, hooks)
        if parameter:
            code = _call("torch._utils._rebuild_parameter", code, _plain(requires_grad), hooks)
        return code + pickle.LONG_BINPUT + struct.pack("<I", self._memo.setdefault(identity, len(self._memo)))


def serialize(obj: Any) -> bytes:
    """`obj` as a zip archive that `torch.load` reads."""
    splitter = Splitter()
    tree = splitter.split(obj)
    emitter = _Emitter(splitter.arrays)
    members: dict[str, Any] = {"data.pkl": pickle.PROTO + b"\x02" + emitter.emit(tree, 0) + pickle.STOP}
    members |= {f"data/{key}": splitter.arrays[name].reshape(-1).view(np.uint8) for name, key in emitter.keys.items()}
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, data in (members | {"byteorder": b"little", "version": b"3\n"}).items():
            entry = zipfile.ZipInfo(f"archive/{name}")
            # Padding aligns the data, which `torch.load(mmap=True)` uses where it lies.
            header = 30 + len(entry.filename) + 4 + (20 if len(data) * 1.05 > zipfile.ZIP64_LIMIT else 0)
            padding = -(file.tell() + header) % 64
            entry.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            archive.writestr(entry, memoryview(data))
    return file.getvalue()
