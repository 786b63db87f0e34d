"""Every parser, as a function of bytes that raises only if the parser is at fault, with valid inputs to start from."""

import functools
import io
import json
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

import pydl
from pydl import text
from pydl.models import Embeddings, NGramLM
from pydl.models.embeddings import evaluation
from pydl.text.conll import ColumnFile
from pydl.text.parallel import read_parallel
from pydl.text.pharaoh import read_alignments
from pydl.vision import captions, datasets, idx
from tests.fuzz import documents


class Reader(NamedTuple):
    read: Callable[[Path], object]
    file_name: str
    seeds: Callable[[Path], list[bytes]]


@contextmanager
def refusal_naming(path):
    try:
        yield
    except ValueError as error:
        if path.name not in str(error):
            raise


def texts(*contents):
    return lambda path: [content.encode() for content in contents]


def written(*writers):
    def seeds(path):
        contents = []
        for write in writers:
            write(path)
            contents.append(path.read_bytes())
        return contents

    return seeds


def _nested(path):
    weight = pydl.nn.Parameter(pydl.ones(2, 2))
    plain = [1, 2.5, None, "é", float("inf"), 1j, b"ab", {3}, (np.int8(1),), pydl.int32, pydl.device("cpu")]
    arrays = [np.array(["a", "bc"]), np.array([None, 1]), np.arange(3, dtype=np.int16)]
    pydl.save(OrderedDict(a=weight, b=weight, plain=plain, arrays=arrays, size=weight.shape), path)


def _foreign(path):
    import safetensors.numpy

    safetensors.numpy.save_file({"a": np.ones((2, 3), np.float16), "b": np.arange(2, dtype=np.uint64)}, path)


def _load_bytes(content, path):
    file = io.BytesIO(content)
    file.name = path.name
    pydl.load(file)


def _header(path):
    """The file is a safetensors header, a NUL and the data, so that the header's length can change freely."""
    header, _, data = path.read_bytes().partition(b"\0")
    _load_bytes(struct.pack("<Q", len(header)) + header + data, path)


def _split(file):
    end = 8 + struct.unpack_from("<Q", file)[0]
    return file[8:end], file[end:]


def _headers(path):
    return [b"\0".join(_split(file)) for file in written(_nested, _foreign)(path)]


@functools.cache
def _nested_file():
    _nested(file := io.BytesIO())
    return file.getvalue()


def _torch_seeds(zipped):
    def seeds(path):
        import torch

        weight, file = torch.nn.Parameter(torch.ones(2, 3)), io.BytesIO()
        arrays = [np.ones((2, 2)), np.float32(1), weight.data.t()[1:], torch.ones(2).half(), torch.ones(1).bfloat16()]
        plain = [1, 2.5, None, "é", 1j, b"ab", {3}, (2**70,), torch.int32, torch.device("cpu"), weight.shape]
        value = OrderedDict(a=weight, b=weight, plain=plain, arrays=arrays, again=plain)
        torch.save(value, file, _use_new_zipfile_serialization=zipped)
        return [file.getvalue()]

    return seeds


def _pickle(path):
    """The file goes into an archive as its pickle, since a checksum guards that."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", path.read_bytes())
        for name, content in {"data/0": bytes(24), "data/1": bytes(4), "data/2": bytes(2), "version": b"3\n"}.items():
            archive.writestr(f"archive/{name}", content)
    _load_bytes(file.getvalue(), path)


def _pickles(path):
    return [zipfile.ZipFile(io.BytesIO(file)).read("archive/data.pkl") for file in _torch_seeds(True)(path)]


_VALUES = [0, 1, -1, 2, 3, 255, 20_000, 10**9, 2**31, 2**63, -(2**63), 10**30, 0.5, float("nan"), None, True]
_VALUES += [
    "",
    "a",
    "lstm",
    "function",
    [],
    [1],
    [10**9, 10**9],
    [[]],
    {},
    {"a": 1},
    b"a",
    np.zeros(0),
    np.ones((2, 2)),
]


def _changed(value, how, where, number):
    array = value.numpy(force=True) if isinstance(value, pydl.Tensor) else value
    if isinstance(array, np.ndarray) and array.size and array.dtype.kind in "biuf" and how % 8:
        array = np.atleast_1d(array).copy()
        match how % 8:
            case 1:
                array = array[: where % len(array)]
            case 2:
                array = array.astype(["u1", "i4", "i8", "f4", "f8", "?"][number % 6])
            case 3:
                array = [array.ravel(), array[None], array.T, np.concatenate([array, array])][number % 4]
            case 4 | 5:
                array.flat[where % array.size] = np.array(_VALUES[number % 9]).astype(array.dtype)
            case _:
                array.reshape(-1).view(np.uint8)[where % array.nbytes] = number
        return pydl.tensor(array.copy()) if isinstance(value, pydl.Tensor) else array
    if isinstance(value, list | tuple) and how % 2:
        return value[: where % (len(value) + 1)] if number % 2 else [*value, *value]
    if isinstance(value, dict) and value and how % 2:
        return {key: item for at, (key, item) in enumerate(value.items()) if at != where % len(value)}
    return _VALUES[number % len(_VALUES)]


def _falsified(document, edits):
    """Each six bytes of `edits` choose a place in the document and a change to it, up to three."""
    for start in range(0, min(len(edits) - 5, 18), 6):
        place, how, where, number = struct.unpack_from("<HBHB", edits, start)
        paths = [keys for keys, _ in documents.places(document) if keys[0] != "history" or len(keys) == 1]
        with np.errstate(all="ignore"):
            change = functools.partial(_changed, how=how, where=where, number=number)
            document = documents.replaced(document, paths[place % len(paths)], change)
    return document


def _tree(path):
    """The file chooses changes to the JSON of a safetensors header, which random bytes would seldom leave valid."""
    header, data = _split(_nested_file())
    header = json.loads(header)
    header["__metadata__"]["pydl"] = json.loads(header["__metadata__"]["pydl"])
    header = _falsified(header, path.read_bytes())
    with suppress(TypeError, LookupError):
        header["__metadata__"] = {"pydl": json.dumps(header["__metadata__"]["pydl"], default=str)}
    text = json.dumps(header, default=str).encode()
    _load_bytes(struct.pack("<Q", len(text)) + text + data, path)


def _model(path):
    """The file chooses a saved model and up to three changes to it, which a checksum then covers."""
    data = path.read_bytes() or b"\0"
    name = list(documents.SAMPLES)[data[0] % len(documents.SAMPLES)]
    document = _falsified(documents.document(name), data[1:])
    error = documents.load_and_use(name, document, path.with_suffix(".safetensors"))
    assert error is None or len(data) > 6, error


def _model_seeds(path):
    return [bytes([sample]) + edit for sample in range(len(documents.SAMPLES)) for edit in (b"", b"\x15\0\4\1\0\1")]


def _vectors(path):
    table = Embeddings.load(path)
    assert table.vectors.shape == (len(table.words), table.dim)
    Embeddings.load(path, limit=1)


def _vector_seeds(*options):
    def seeds(path):
        table = Embeddings(["a", "é", "66"], np.arange(6, dtype=np.float32).reshape(3, 2) / 3)
        return written(*(functools.partial(table.save, **option) for option in options))(path)

    return seeds


def _arpa(path):
    model = NGramLM.load(path)
    type(model._ngrams)(model._ngrams.levels())  # checks that every query stays within the tables
    model.score(["a b c a", "zz", ""])
    model._ngrams.write_arpa(model.vocabulary._table, len)


def _cifar(path):
    (path.parent / "cifar-10-batches-bin").mkdir(exist_ok=True)
    (path.parent / "cifar-10-batches-bin" / path.name).write_bytes(path.read_bytes())
    assert datasets.CIFAR10(path.parent, train=False)[0][1] in range(10)


def _conll(path):
    file = ColumnFile.read(path)
    assert len(file.with_tags(file.tokens())) == len(file.lines)
    sentences, tags = file.tagged()
    assert list(map(len, sentences)) == list(map(len, tags))


def _tokens(path):
    with text.open_text(path) as file:
        content = file.read()
    lines = content.removesuffix("\n").split("\n") if content else []
    assert text.Tokenizer()(content) == content.split()
    options = [{"lowercase": True, "punctuation": "split", "split_ideographs": True}, {"punctuation": "drop"}]
    tokenizer = text.Tokenizer(**[*options, {"unit": "char"}, {}][len(content) % 4])
    corpus = text.Corpus(path, tokenizer)
    vocabulary = corpus.count()
    words = [word for line in lines for word in tokenizer(line)]
    assert [vocabulary.words[number] for number in corpus.encode(vocabulary).ids] == words
    text.hash_ngrams(lines, tokenizer=tokenizer, ngrams=2, char_ngrams=(1, 4), buckets=97)


def _sentences(path):
    with text.open_text(path) as file:
        content = file.read()
    for sentence in text.Splitter()(content):
        assert all(content[token.start : token.end] for token in sentence)


_ARPA = (
    "\\data\\\nngram 1=4\nngram 2=1\n\n\\1-grams:\n-2 <unk>\n-99 <s> -0.5\n-0.7 </s>\n-0.4 a -0.3\n\n"
    "\\2-grams:\n-0.2 <s> a\n\n\\end\\\n"
)
_CONLL = texts(
    "-DOCSTART- -X- O\n\nEU NNP B-ORG\nsays VBZ O\n\n# SYM O\n",
    'Sentence #\tWord\tTag\nS 1\tEU\tB-ORG\n\t""""\tO\nS 2\ta\tO\n',
    "1 1 a O\n1 2 b O\n2 1 c O\n",
    "# text = ab\n1-2\tab" + "\t_" * 8 + "\n1\ta\ta\tX" + "\t_" * 6 + "\n2\tb\tb\tY" + "\t_" * 6 + "\n\n",
)
_TABLES = texts(
    'Title;;\nsep=;\ntext;label;hot;cold\n"a;""b""\nc";x|y;1;0\n;;\nd;z;true;0\n',
    '\ufefftext\tlabel\thot\tcold\r\n"a\tx\t0\t1\r\n',
    "text,label,hot,cold\na,b,1.0,0\n",
)
_LINKS = texts("0-0 1p2\n\n3?1 2-2\n", "1-1 2-3\n\n4-4\n")
_CAPTIONS = texts('a.jpg#0\tA dog .\na.jpg.1#1\t"Two ""cats"""\nb.PNG, "x, y"\n', "Title\nimage;caption\na.jpg;A dog\n")
_PROSE = texts(
    'Dr. No didn\'t pay $3.50, "really"... See a@b.org!\r\n\n',
    "\u732b\u304c caf\u00e9 \U0001f44d\U0001f3fd e\u0301 \u0130\n",
)


def _idx_seeds(path):
    arrays = [np.ones((2, 2, 3), np.uint8), np.arange(3, dtype=np.int16), np.ones((0, 2))]
    return written(*(functools.partial(idx.write_idx, array=array) for array in arrays))(path)


# Readers that are thin, or that share most of their code, share a run.
TARGETS = {
    "tensors": [
        Reader(pydl.load, "data.safetensors", written(_nested, _foreign)),
        Reader(_header, "header.bin", _headers),
        Reader(_tree, "changes", lambda path: [b""]),
    ],
    "torch": [
        Reader(pydl.load, "zipped.pt", _torch_seeds(True)),
        Reader(pydl.load, "old.pt", _torch_seeds(False)),
        Reader(_pickle, "data.pkl", _pickles),
    ],
    "models": [Reader(_model, "changes", _model_seeds)],
    "vectors": [
        Reader(_vectors, "words.txt", _vector_seeds({}, {"header": False})),
        Reader(_vectors, "words.bin", _vector_seeds({})),
        Reader(_vectors, "words.safetensors", _vector_seeds({})),
    ],
    "arpa": [
        Reader(_arpa, "model.arpa", texts(_ARPA)),
        Reader(_arpa, "model.arpa", written(lambda path: NGramLM(3).fit(["a b", "a c a"]).save(path))),
    ],
    "images": [
        Reader(idx.read_idx, "images.idx", _idx_seeds),
        Reader(idx.read_idx, "images.idx.gz", _idx_seeds),
        Reader(_cifar, "test_batch.bin", lambda path: [bytes(3073)]),
        Reader(captions.read_captions, "captions.txt", _CAPTIONS),
        Reader(captions.read_list, "train.txt", texts('a.jpg\n"b c.png"\n')),
    ],
    "conll": [Reader(_conll, "train.conll", _CONLL)],
    "tables": [
        Reader(text.read_labelled, "train.txt", texts("__label__a __label__b\tx y\r\n\n z __label__c w\n")),
        Reader(functools.partial(text.read_labelled, separator="|"), "train.csv", _TABLES),
        Reader(functools.partial(text.read_labelled, label=["hot", "cold"]), "train.tsv", _TABLES),
        Reader(lambda path: evaluation.read_analogies(path, None), "questions.txt", texts(": a\nb c d e\n")),
        Reader(lambda path: evaluation.read_pairs(path, None, None), "pairs.csv", texts('# c\nx;y;z\n"a";b;1,5\n')),
    ],
    "parallel": [
        Reader(read_parallel, "pairs.txt", texts("a b ||| c\r\n\n ||| d\n", "a b\tc\n")),
        Reader(read_parallel, "pairs.csv", texts('Source,target\n"a, b",c\n,d\n')),
        Reader(read_alignments, "links.txt", _LINKS),
        Reader(functools.partial(read_alignments, lengths=[(2, 3), (0, 0), (4, 4)]), "links.txt", _LINKS),
    ],
    "tokens": [Reader(_tokens, "corpus.txt", _PROSE), Reader(_sentences, "prose.txt", _PROSE)],
}


def seeds(name, folder):
    """Inputs for `run`. The first byte of each chooses a reader."""
    readers = enumerate(TARGETS[name])
    return [bytes([at]) + seed for at, reader in readers for seed in reader.seeds(folder / reader.file_name)]


def prepare(name, data, folder):
    """The reader that `data` chooses, and a file with the rest of it."""
    reader = TARGETS[name][data[0] % len(TARGETS[name]) if data else 0]
    (path := folder / reader.file_name).write_bytes(data[1:])
    return reader.read, path


def run(name, data, folder):
    read, path = prepare(name, data, folder)
    with refusal_naming(path):
        read(path)
