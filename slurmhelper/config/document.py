"""YAML or JSON text to a validated model, with the file, line and key in every complaint.

Scalars stay text until the model types them. YAML's own typing would read `5:00` as 300, `no` as
false and `010` as 8.
"""

import difflib
import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, InitErrorDetails, PydanticCustomError

from slurmhelper.config.values import shown
from slurmhelper.errors import BadInput

MAX_BYTES = 4 * 1024 * 1024
MAX_DEPTH = 32
MAX_VALUES = 1_000_000  # counted after aliases are expanded
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)

Key = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "int_parsing": "a whole number",
    "int_parsing_size": "a whole number",
    "int_type": "a whole number",
    "float_parsing": "a number",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "string_type": "text",
    "path_type": "a path",
    "tuple_type": "a list",
    "frozen_set_type": "a list",
    "dict_type": "a section of keys and values",
    "model_type": "a section of keys and values",
}


class Section(BaseModel):
    """A frozen part of a file. It refuses unknown keys, and takes an empty value as absent."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True)

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return {} if data is None else data
        fields = cls.model_fields
        aliases = {f.validation_alias: name for name, f in fields.items() if f.validation_alias}
        for key in data:
            if key in aliases and aliases[key] in data:
                raise complaint((key,), f"this is another name for {aliases[key]}: keep one")
            if key not in fields and key not in aliases:
                close = difflib.get_close_matches(str(key)[:100].lower(), fields, n=1)
                hint = f"did you mean {close[0]}?" if close else f"expected {', '.join(fields)}"
                raise complaint((key,), f"unknown key; {hint}")
        return {key: value for key, value in data.items() if value not in (None, {})}


def complaint(key: Key, message: str) -> ValidationError:
    """An error for a validator to raise about one key below its own section."""
    error = PydanticCustomError("complaint", "{message}", {"message": message})
    details = InitErrorDetails(type=error, loc=key, input=None)
    return ValidationError.from_exception_data("settings", [details])


def read(path: Path, model: type[Model], context: Mapping[str, Any] | None = None) -> Model:
    reader = _Reader(path)
    data = reader.read()
    try:
        return model.model_validate(data, context=context)
    except ValidationError as error:
        found = sorted(error.errors(), key=reader.line_of)[:20]
        raise BadInput("\n".join(map(reader.describe, found))) from None


def read_plain(path: Path) -> Any:
    """The file as lists, dictionaries and text, with its aliases expanded."""
    return _Reader(path).read()


class _Decoder(yaml.reader.Reader):
    """PyYAML's own decoding of UTF-8 and UTF-16."""

    def check_printable(self, data: str) -> None:
        """Left to `_check_size`, which can name the line."""


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._lines: dict[Key, int] = {(): 1}

    def read(self) -> Any:
        text = self._text()
        if text.lstrip().startswith("{"):  # JSON may be indented with tabs, and YAML may not.
            text = re.sub(r"(?m)^[ \t]+", lambda indent: " " * len(indent[0]), text)
        try:
            self._check_size(text)
            root = yaml.compose(text, Loader=_LOADER)
        except yaml.MarkedYAMLError as error:
            line, problem = _syntax_problem(error, text)
            raise self._refuse(line, f"not valid YAML: {problem}") from None
        data = {} if root is None else self._convert(root, (), 0)
        if not isinstance(data, dict):
            return data
        # As in Compose files, a top-level key that begins with x- only holds anchors.
        return {key: value for key, value in data.items() if not key.startswith("x-")}

    def _check_size(self, text: str) -> None:
        """Refuse what is too deep or too large before any of it is built."""
        if control := yaml.reader.Reader.NON_PRINTABLE.search(text):
            line = text.count("\n", 0, control.start()) + 1
            raise self._refuse(line, "a control character, which YAML does not allow")
        values = 0
        sizes: dict[str | None, int] = {}
        unclosed: list[tuple[str | None, int]] = []  # each with its anchor, and the values before
        for event in yaml.parse(text, Loader=_LOADER):
            line = event.start_mark.line + 1 if event.start_mark else 1
            if isinstance(event, yaml.CollectionStartEvent):
                unclosed.append((event.anchor, values))
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, before = unclosed.pop()
                values += 1
                sizes[anchor] = values - before
            elif isinstance(event, yaml.AliasEvent):
                if any(anchor == event.anchor for anchor, _ in unclosed):
                    raise self._refuse(line, f"the alias *{event.anchor} is inside its own anchor")
                values += sizes.get(event.anchor, 1)
            elif isinstance(event, yaml.ScalarEvent):
                values += 1
            if len(unclosed) > MAX_DEPTH:
                raise self._refuse(line, f"nested more than {MAX_DEPTH} deep")
            if values > MAX_VALUES:
                limit = f"more than {MAX_VALUES:,} values"
                raise self._refuse(line, f"{limit} once aliases are expanded")

    def _text(self) -> str:
        try:
            with self._path.open("rb") as file:
                raw = file.read(MAX_BYTES + 1)
        except OSError as error:
            raise BadInput(f"{self._path}: cannot be read: {error.strerror}") from None
        if len(raw) > MAX_BYTES:
            raise BadInput(f"{self._path}: larger than the limit of {MAX_BYTES >> 20} MiB")
        try:
            text: str = _Decoder(raw).prefix(len(raw) + 1)
        except yaml.reader.ReaderError as error:
            line = raw.count(b"\n", 0, error.position) + 1
            raise self._refuse(line, "not UTF-8: save the file as UTF-8") from None
        return text[:-1].removeprefix("\ufeff")  # PyYAML ends it with a NUL.

    def _convert(self, node: yaml.Node, key: Key, depth: int) -> Any:
        line = node.start_mark.line + 1
        self._lines.setdefault(key, line)
        if depth > MAX_DEPTH:  # Through aliases.
            raise self._refuse(line, f"nested more than {MAX_DEPTH} deep")
        if isinstance(node, yaml.SequenceNode):
            return [self._convert(item, (*key, i), depth + 1) for i, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, key, depth + 1)
        if node.tag.endswith(":null"):
            return None
        if not node.tag.startswith("tag:yaml.org,2002:"):
            raise self._refuse(line, f"the tag {node.tag!r} means nothing here: remove or quote it")
        return node.value

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for name, value in node.value:
            line = name.start_mark.line + 1
            if not isinstance(name, yaml.ScalarNode):
                raise self._refuse(line, "a key must be plain text")
            if name.tag.endswith(":merge"):
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise self._refuse(line, "<< needs a section, or a list of sections")
                    merged = self._convert(source, key, depth) | merged
                continue
            child = (*key, name.value)
            if name.value in own:
                first = self._lines[child]
                raise self._refuse(line, f"{_dotted(child)}: duplicate key, first on line {first}")
            self._lines[child] = line
            own[name.value] = self._convert(value, child, depth)
        return merged | own

    def _refuse(self, line: int, message: str) -> BadInput:
        return BadInput(f"{self._path}, line {line}: {message}")

    def line_of(self, error: ErrorDetails) -> int:
        nearest = _key(error)
        while nearest not in self._lines:
            nearest = nearest[:-1]
        return self._lines[nearest]

    def describe(self, error: ErrorDetails) -> str:
        subject = f"{_dotted(key)}: " if (key := _key(error)) else ""
        return str(self._refuse(self.line_of(error), subject + _explain(error)))


def _syntax_problem(error: yaml.MarkedYAMLError, text: str) -> tuple[int, str]:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    lines = text.split("\n")
    there = "".join(lines[line - 1 : line])
    if "\t" in there:
        return line, "a tab, where YAML allows only spaces"
    if there.lstrip().startswith("```"):
        return line, "a Markdown fence: remove the line"
    # The parser takes this for part of a word, and stumbles only later.
    for number, each in enumerate(lines[:line], 1):
        if re.search(r"^ *\xa0|^[^#]*[:-]\xa0", each):
            return number, "a non-breaking space, as from a web page: type an ordinary one"
    problem = " ".join(filter(None, [error.context, error.problem]))
    if error.context_mark and error.context_mark.line + 1 != line:
        problem += f", in what begins on line {error.context_mark.line + 1}"
    return line, problem


def _key(error: ErrorDetails) -> Key:
    return tuple(part for part in error["loc"] if part != "[key]")


def _dotted(key: Key) -> str:
    return ".".join(str(part) if str(part).isprintable() else repr(part) for part in key)


def _explain(error: ErrorDetails) -> str:
    kind = error["type"]
    if kind == "missing":
        return "this key is required"
    if kind == "value_error":
        return str(typing.cast(dict[str, Any], error.get("ctx"))["error"])
    if kind == "complaint":
        return error["msg"]
    expected = _EXPECTED.get(kind) or error["msg"].removeprefix("Input should be ")
    if kind == "too_short":
        return "expected a list with something in it"
    if expected.startswith(("greater", "less")):
        expected = f"a number {expected}"
    return f"expected {expected}, not {shown(error['input'])}"
