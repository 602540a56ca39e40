"""The requests' bodies. A null stands for a field's default, and unknown fields are ignored."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SkipValidation,
    ValidationError,
    ValidationInfo,
)

from embedcache.keys import Span, Text, fault_of
from embedcache.service.limits import Limits, Refusal

_MAX_HITS = 1000
_MAX_GROUP_CHARS = 1000
_TYPES = {"int_type": "int", "bool_type": "bool", "string_type": "str"}


def _listed(value: Any, info: ValidationInfo) -> Any:
    """One string is a list of one. The length is checked first, so that a refusal is quick."""
    items, name = [value] if isinstance(value, str) else value, info.field_name
    if not isinstance(items, list) or not items:
        raise Refusal(400, f"{name} must be a list that is not empty.", name)
    if info.context and len(items) > info.context.inputs:
        message = f"{name} has more than {info.context.inputs} entries; split it."
        raise Refusal(400, message, name, "too_many_inputs")
    return items


def _listed_strings(value: Any, info: ValidationInfo) -> Any:
    first = (items := _listed(value, info))[0]
    if type(first) is int or (type(first) is list and first and type(first[0]) is int):
        raise Refusal(
            400,
            f"{info.field_name} holds token ids, which belong to another model; send strings. "
            "In LangChain, set check_embedding_ctx_length=False.",
            info.field_name,
        )
    return items


def _listed_or_none(value: Any, info: ValidationInfo) -> Any:
    return value if value == [] else _listed(value, info)


def _right(direction: str) -> str:
    if direction.lower() != "right":
        raise ValueError("texts can only be truncated on the right")
    return direction


class Request(BaseModel):
    model_config = ConfigDict(strict=True)


class TargetWord(Request):
    """A text, and the character offsets of a word in it."""

    text: str
    start: int
    end: int


def _as_text(item: str | TargetWord) -> Text:
    return item if isinstance(item, str) else Span(item.text, item.start, item.end)


String = Annotated[str, Field(min_length=1)]
Strings = Annotated[
    list[String], BeforeValidator(_listed_strings, json_schema_input_type=String | list[String])
]
StringsOrEmpty = Annotated[
    list[str], BeforeValidator(_listed_strings, json_schema_input_type=str | list[str])
]
if TYPE_CHECKING:
    AnyText = Text
else:
    AnyText = Annotated[str | TargetWord, AfterValidator(_as_text)]
Pair = Annotated[list[AnyText], Field(min_length=2, max_length=2)]
# Names are only ever looked up, so one of another type is simply not found.
ModelName = Annotated[SkipValidation[str | None], Field(description="One of /v1/models")]
PromptName = Annotated[SkipValidation[str | None], Field(description="One of the model's prompts")]
Dimensions = Annotated[int | None, Field(description="Keep only the first so many")]
Truncate = Annotated[bool | None, Field(description="If false, a text that is too long is a 413")]
Direction = Annotated[str, AfterValidator(_right), Field(description="Only `right`")]
Group = Annotated[
    str | None,
    Field(max_length=_MAX_GROUP_CHARS, description="The language or other group, as in training"),
]


def _example(**body: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [body]})


class EmbeddingsRequest(Request):
    model_config = _example(input=["a text"])

    input: Strings
    model: ModelName = None
    dimensions: Dimensions = None
    encoding_format: Literal["float", "base64"] | None = "float"


class EmbedRequest(Request):
    model_config = _example(inputs=["a text"])

    inputs: Strings
    model: ModelName = None
    prompt_name: PromptName = None
    dimensions: Dimensions = None
    normalize: bool | None = True
    truncate: Truncate = None
    truncation_direction: Direction | None = "right"


class VectorsRequest(Request):
    model_config = _example(texts=["a text", {"text": "a word", "start": 2, "end": 6}])

    texts: Annotated[list[AnyText], BeforeValidator(_listed_or_none)]
    model: ModelName = None
    prompt_name: PromptName = None
    cached_only: bool | None = Field(False, description="If true, a miss is a 404")


class SearchRequest(Request):
    model_config = _example(query="a text", k=10)

    query: AnyText
    k: int | None = Field(10, ge=1, le=_MAX_HITS)
    model: ModelName = None
    prompt_name: PromptName = None


class ScoreRequest(Request):
    model_config = _example(pairs=[["a text", "another"]])

    pairs: Annotated[list[Pair], BeforeValidator(_listed)] | None = None
    texts: Annotated[list[AnyText], BeforeValidator(_listed)] | None = Field(
        None, description="In place of pairs, for a run that was trained on single texts"
    )
    fields: list[dict[str, String | float | bool | None]] | None = Field(
        None, description="For a run that has fields: each entry's, by name; null where missing"
    )
    group: Group = None


class PredictRequest(Request):
    model_config = _example(inputs="a text")

    # A text, a pair, or a list in which each entry is a list of one text or two.
    inputs: Annotated[
        list[str] | list[Annotated[list[str], Field(min_length=1, max_length=2)]],
        BeforeValidator(_listed, json_schema_input_type=String | list[str] | list[list[str]]),
    ]
    raw_scores: bool | None = Field(False, description="If true, scores are logits")
    truncate: Truncate = None
    truncation_direction: Direction | None = "right"
    group: Group = None


class RerankRequest(Request):
    model_config = _example(query="a question", texts=["an answer", "another"])

    query: String
    texts: StringsOrEmpty
    raw_scores: bool | None = Field(False, description="If true, scores are not scaled to 0 to 1")
    return_text: bool | None = False
    truncate: Truncate = None
    truncation_direction: Direction | None = "right"
    model: SkipValidation[str | None] = Field(None, description="Rank by this model's cosine")
    group: Group = None


class SimilarityInputs(Request):
    source_sentence: String
    sentences: Strings


class SimilarityParameters(Request):
    prompt_name: PromptName = None
    truncate: Truncate = None
    truncation_direction: Direction | None = "right"


class SimilarityRequest(Request):
    model_config = _example(inputs={"source_sentence": "a text", "sentences": ["another"]})

    inputs: SimilarityInputs
    parameters: SimilarityParameters | None = None
    model: ModelName = None


class TokenizeRequest(Request):
    model_config = _example(inputs=["a text"])

    inputs: Strings
    add_special_tokens: bool | None = True
    prompt_name: PromptName = None
    model: ModelName = None


R = TypeVar("R", bound=Request)
_INNER_FIELDS = {*SimilarityInputs.model_fields, *SimilarityParameters.model_fields}


def parse(kind: type[R], body: dict[str, Any], limits: Limits) -> R:
    try:
        return kind.__pydantic_validator__.validate_python(body, context=limits)
    except ValidationError as error:
        raise _refusal(error.errors(include_url=False)[0]) from None


def _refusal(error: Any) -> Refusal:
    """Pydantic's own message would quote the input."""
    name, *inner = error["loc"]
    if name in ("inputs", "parameters") and inner and inner[0] in _INNER_FIELDS:
        name, *inner = inner
    numbers = [part for part in inner if isinstance(part, int)]
    reason = error["msg"].removeprefix("Value error, ")
    if error["type"] == "string_unicode":
        reason = fault_of(error["input"])
    elif name == "inputs" and str(inner[:1]).startswith("['list["):
        reason, numbers = "expected a text, a pair, or a list of lists of one or two texts", []
    elif error["type"] in ("too_short", "too_long", "list_type") and name == "pairs":
        reason = "expected a list of two texts"
    elif error["type"] == "model_type":
        reason = "expected an object; see /docs"
    elif error["type"] in _TYPES:
        reason = f"expected the type {_TYPES[error['type']]}"
        if inner[-1:] == ["str"]:
            reason = "expected a string, or an object with text, start and end"
    place = f"{'entry' if name == 'pairs' else 'text'} {numbers[0]}" if numbers else None
    return Refusal(
        400, f"{name}{f', {place}' if place else ''}: {reason[0].lower()}{reason[1:]}.", name
    )
