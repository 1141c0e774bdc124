"""Reading text files as editors and spreadsheets save them."""

import inspect
import re
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import chardet
import yaml

from cbmlib.kit.support.errors import UserError

MAX_TEXT_BYTES = 256_000_000
MAX_YAML_BYTES = 1_000_000
MAX_YAML_VALUES = 100_000
MAX_YAML_DEPTH = 32

_TAG = "tag:yaml.org,2002:"


def read_text(
    path: Path, encoding: str | None = None, notes: list[str] | None = None, limit: int = MAX_TEXT_BYTES
) -> str:
    """Read `path` in `encoding`, or else in the one that it seems to have. A guess is added to `notes`."""
    raw = _read_bytes(path, limit)
    used = encoding or _encoding_of(raw)
    if used is None:
        raise UserError(f"{path}: not a text file; save it as UTF-8 text")
    try:
        text = raw.decode(used)
    except LookupError:
        raise UserError(f"encoding '{used}' is unknown; name one such as cp1252 or shift_jis") from None
    except UnicodeError:
        raise UserError(f"{path}: not text in {used}; save it as UTF-8, or set its encoding") from None
    if "\0" in text:
        raise UserError(f"{path}: not a text file; save it as UTF-8 text")

    is_certain = encoding or text.isascii() or used.lower().startswith("utf")
    if notes is not None and not is_certain:
        notes.append(
            f"{path.name}: its encoding was guessed to be {used}; "
            "if names come out wrong, set encoding or save it as UTF-8"
        )
    text = text.replace("\N{ZERO WIDTH NO-BREAK SPACE}", "").replace("\N{NO-BREAK SPACE}", " ")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\N{SUBSTITUTE}")


def _encoding_of(raw: bytes) -> str | None:
    # chardet 5, which Colab and Kaggle have, takes short UTF-8 for Latin-1, and has none of these options.
    with suppress(UnicodeError):
        if "\0" not in raw.decode():
            return "utf-8"
    options: dict[str, Any] = {}
    if "prefer_superset" in inspect.signature(chardet.detect).parameters:
        options = {
            "encoding_era": chardet.EncodingEra.MODERN_WEB,
            "max_bytes": len(raw),
            "prefer_superset": True,
        }
    return chardet.detect(raw, **options)["encoding"]


def _read_bytes(path: Path, limit: int) -> bytes:
    too_large = f"{path}: larger than the limit of {limit:,} bytes; check that it is the file meant"
    try:
        size = path.stat().st_size if path.is_file() else limit  # A pipe has none.
        if size > limit:
            raise UserError(too_large)
        with path.open("rb") as file:
            raw = file.read(size + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path") from None
    if len(raw) > limit:
        raise UserError(too_large)
    return raw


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
        self._depth = 0
        self._values = 0
        self._characters = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        values_before, characters_before = self._values, self._characters
        self._depth += 1
        self._check(self._depth, event)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            if id(node) not in self._extents:
                raise _fault("an alias refers to the value that holds it; write the value out", event)
            extent = self._extents[id(node)]
            self._values += extent.values
            self._characters += extent.characters
        else:
            self._values += 1
            self._characters += len(node.value) if isinstance(node, yaml.ScalarNode) else 0
            depth = 1 + max((self._extents[id(child)].depth for child in _children(node)), default=0)
            extent = _Extent(self._values - values_before, self._characters - characters_before, depth)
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
