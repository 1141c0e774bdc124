"""Reading text files as editors and spreadsheets save them."""

import codecs
import re
import sys
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from cbmlib.kit.support.errors import UserError

MAX_TEXT_BYTES = 256_000_000
MAX_YAML_BYTES, MAX_YAML_VALUES, MAX_YAML_DEPTH = 1_000_000, 100_000, 32

# Rare code pages among the candidates spoil the guess for short files in usual ones.
_USUAL_ENCODINGS = (
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *(f"cp{number}" for number in (*range(1250, 1259), 850, 866, 874, 932, 949)),
    *("gb18030", "big5hkscs", "euc-jp", "koi8-r", "iso8859-2", "mac-roman"),
)
_TELLING_WORD = re.compile(rb"[\0-\x7f]{0,6}(?:[\x80-\xff]+[\0-\x7f]{0,6})+")
_SHARED_BYTES = bytes(range(128)) + "‘’“”–—…°µ\N{NO-BREAK SPACE}".encode("cp1252")
_WIDE_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_TAG = "tag:yaml.org,2002:"


def read_text(
    path: Path, encoding: str | None = None, notes: list[str] | None = None, limit: int = MAX_TEXT_BYTES
) -> str:
    """Read Unicode as what it is, and anything else in `encoding`, or else in a guessed code page.

    A guess is added to `notes`, or without them is printed as a warning.
    """
    if encoding:
        _check_encoding(encoding)
    try:
        size = path.stat().st_size if path.is_file() else limit  # A pipe has none.
        with path.open("rb") as file:
            raw = file.read(size + 1) if size <= limit else None
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    if raw is None or len(raw) > limit:
        raise UserError(f"{path}: larger than the limit of {limit:,} bytes; check that it is the file meant")
    text = _decode(raw, path, encoding, notes)
    if "\0" in text:
        raise UserError(f"{path}: not a text file; save it as UTF-8 text")
    text = text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").replace("\N{NO-BREAK SPACE}", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")


def _check_encoding(encoding: str) -> None:
    try:
        "a".encode(encoding)
    except (LookupError, ValueError):
        raise UserError(f"encoding '{encoding}' is unknown; name one such as cp1252 or shift_jis") from None


def _decode(raw: bytes, path: Path, encoding: str | None, notes: list[str] | None) -> str:
    if b"\0" not in raw:
        with suppress(UnicodeDecodeError):
            return raw.decode()
    marked = raw.startswith(_WIDE_MARKS)
    guessed = not (encoding or marked)
    if marked or not encoding:
        encoding = _detect(raw)
    if not encoding:
        raise UserError(f"{path}: not a text file; save it as UTF-8 text")
    try:
        text = raw.decode(encoding)
    except UnicodeError:
        raise UserError(f"{path}: not text in {encoding}; save it as UTF-8, or set its encoding") from None
    if guessed:
        words = (word[0] for word in re.finditer(r"[^\s,;\"'\[\]<>]+", text) if not word[0].isascii())
        example = f", which gives '{word[:40]}'" if (word := next(words, "")) else ""
        note = (
            f"{path.name}: its encoding was guessed to be {encoding}{example}; "
            "if that is wrong, set encoding or save it as UTF-8"
        )
        (_warn_once if notes is None else notes.append)(note)
    return text


def _detect(raw: bytes) -> str | None:
    import chardet

    # Paths and numbers would drown the few words that tell the code page. A file with no such word has
    # only the quotes, dashes and signs that all of Windows' code pages share.
    words = b" ".join(word[0] for word in islice(_TELLING_WORD.finditer(raw), 5000))
    telling = raw if b"\0" in raw else words if words.translate(None, _SHARED_BYTES) else b""
    found = chardet.detect(
        telling, include_encodings=_USUAL_ENCODINGS, prefer_superset=True, empty_input_encoding="cp1252"
    )
    return found["encoding"]


@cache
def _warn_once(note: str) -> None:
    print(f"warning: {note}", file=sys.stderr, flush=True)


class _Extent(NamedTuple):
    """Of a YAML value, with its aliases written out."""

    values: int
    characters: int
    depth: int


class _Loader(yaml.SafeLoader):
    """Safe YAML of bounded size, in which names ignore letter case and may not repeat."""

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._extents: dict[int, _Extent] = {}
        self._depth = self._values = self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event, values, characters = self.peek_event(), self._values, self._characters
        self._depth += 1
        self._check(self._depth, event)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if id(node) not in self._extents:
                raise _fault("an alias refers to the value that holds it; write the value out", event)
            extent = self._extents[id(node)]
            self._values, self._characters = values + extent.values, characters + extent.characters
        else:
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            depth = 1 + max((self._extents[id(child)].depth for child in _children(node)), default=0)
            extent = _Extent(self._values - values, self._characters - characters, depth)
            self._extents[id(node)] = extent
        self._check(self._depth + extent.depth, event)
        return node

    def _check(self, depth: int, event: yaml.Event) -> None:
        if depth > MAX_YAML_DEPTH:
            raise _fault(f"nested deeper than the limit of {MAX_YAML_DEPTH} levels; flatten it", event)
        if self._values > MAX_YAML_VALUES or self._characters > MAX_YAML_BYTES:
            limit = f"{MAX_YAML_VALUES:,} values or {MAX_YAML_BYTES:,} characters"
            raise _fault(f"past the limit of {limit}, with aliases written out; shorten it", event)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != f"{_TAG}merge":
                key.value = key.value.strip().lower()
                if key.tag.endswith((":bool", ":null", ":float")):  # A name such as `on` stays a name.
                    key.tag = f"{_TAG}str"
                if key.value in seen:
                    raise _fault(f"'{key.value}' is given twice; keep one", key)
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def construct_text(self, node: yaml.ScalarNode) -> str:
        return str(self.construct_scalar(node))

    def construct_decimal(self, node: yaml.ScalarNode) -> int | str:
        # YAML 1.1 would read 010 as eight and 1:30 as ninety.
        return int(node.value) if re.fullmatch(r"[-+]?\d+(_\d+)*", node.value) else str(node.value)


class _TextLoader(_Loader):
    """Leaves every value as it was typed: `no`, `007` and `1.10` are names."""


_Loader.add_constructor(f"{_TAG}int", _Loader.construct_decimal)
for _kind in ("timestamp", "value"):
    _Loader.add_constructor(f"{_TAG}{_kind}", _Loader.construct_text)
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"), list("-+.0123456789")
)
for _kind in ("int", "float", "bool", "null"):
    _TextLoader.add_constructor(f"{_TAG}{_kind}", _TextLoader.construct_text)


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _fault(problem: str, place: yaml.Event | yaml.Node) -> yaml.MarkedYAMLError:
    mark: Any = place.start_mark
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def parse_yaml(text: str, where: object, as_typed: bool = False) -> Any:
    """With `as_typed`, every value is text."""
    try:
        return yaml.load(text, _TextLoader if as_typed else _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "; indent with spaces" if "\\t" in str(error.problem) else ""
        if "escape" in str(error.problem):
            hint = "; put a path with backslashes in single quotes"
        raise UserError(f"{where}{line}: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, KeyError) as error:
        raise UserError(f"{where}: not valid YAML ({str(error).splitlines()[0]})") from None


def read_yaml(
    path: Path, encoding: str | None = None, notes: list[str] | None = None, as_typed: bool = False
) -> dict[str, Any]:
    values = parse_yaml(read_text(path, encoding, notes, MAX_YAML_BYTES), path, as_typed)
    if values is not None and not isinstance(values, dict):
        raise UserError(f"{path}: expected lines of the form 'name: value'")
    return values or {}
