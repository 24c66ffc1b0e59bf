"""Find a model's chat templates, and see that a reply can end."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import jinja2

from .findings import MENDED, WARNING, Finding
from .special_tokens import add_stop, stop_ids
from .texts import TOKENIZER_CONFIG, Texts
from .turn_ends import parse, texts_after_replies
from .vocabulary import Vocabulary, token_for

FILE, DEFAULT = "chat_template.jinja", "default"
_LONGEST = 1 << 18


def template_files(texts: Texts) -> dict[str, str]:
    """The templates that lie in files of their own, by name. transformers prefers these."""
    more = {PurePosixPath(n).stem: texts.text(n) for n in texts.contents if n.startswith("additional_chat_templates/")}
    return ({DEFAULT: texts.text(FILE)} if FILE in texts else {}) | more


def templates_of(texts: Texts) -> dict[str, str]:
    given = texts.json(TOKENIZER_CONFIG).get("chat_template") or texts.json("chat_template.json").get("chat_template")
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    return template_files(texts) or ({DEFAULT: given} if isinstance(given, str) else dict(given or {}))


def examine(texts: Texts, vocabulary: Vocabulary) -> Iterator[Finding]:
    written = texts.json(TOKENIZER_CONFIG).get("chat_template")
    if FILE in texts and isinstance(written, str) and written.strip() != texts.text(FILE).strip():
        yield Finding(
            f"{FILE} and {TOKENIZER_CONFIG} hold different chat templates, and the first is used",
            "Remove the one that is stale.",
            MENDED,
        )
    for name, template in templates_of(texts).items():
        what = "the chat template" if name == DEFAULT else f"the chat template `{name}`"
        if len(template) > _LONGEST:
            yield Finding(f"{what} is longer than {_LONGEST} characters", "Shorten it.")
            continue
        try:
            tree = parse(template)
            if name == DEFAULT:
                tokens = {role: token for role in ("bos_token", "eos_token") if (token := token_for(role, texts))}
                yield from _make_replies_end(texts, texts_after_replies(tree, tokens), vocabulary)
        except jinja2.TemplateSyntaxError as error:
            yield Finding(
                f"{what} is not valid Jinja at line {error.lineno}: {str(error.message).removesuffix('.')}",
                f"Correct it in {FILE if FILE in texts else TOKENIZER_CONFIG}.",
            )
        except RecursionError:
            yield Finding(f"{what} is nested too deeply", "Simplify it.")


def _make_replies_end(texts: Texts, following: list[str], vocabulary: Vocabulary) -> Iterator[Finding]:
    longest_first = sorted(filter(str.strip, vocabulary.added), key=len, reverse=True)
    ends = {token for text in following if (token := next(filter(text.startswith, longest_first), None))}
    if {vocabulary.ids[token] for token in ends} & set(stop_ids(texts)):
        return
    ends = ends & {token_for("eos_token", texts)} or {token for token in ends if vocabulary.added[token]} or ends
    if len(ends) == 1:
        (token,) = ends
        add_stop(texts, vocabulary.ids[token])
        yield Finding(
            f"{token} was made a stop token: the chat template ends replies with it, and `eos_token_id` lacks it",
            f"Add {vocabulary.ids[token]} to `eos_token_id` in generation_config.json.",
            MENDED,
        )
    elif ends:
        yield Finding(
            f"the chat template may end a reply with any of {', '.join(sorted(ends))}, and none is a stop token",
            "Name the right one as `eos` in `special_tokens`.",
            WARNING,
        )
    elif vocabulary.is_whole:
        marks = {found.group() for text in following if (found := re.match(r"<[^\s<>]+>", text))}
        for mark in sorted(marks - vocabulary.ids.keys()):
            yield Finding(
                f"the chat template ends a reply with {mark}, which is no token of this model and cannot stop it",
                "Use the template that the model was trained with.",
                WARNING,
            )
