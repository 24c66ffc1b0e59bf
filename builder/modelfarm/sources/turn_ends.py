"""What a chat template writes right after a reply, read from its syntax tree. The template is never run."""

from __future__ import annotations

import re
from collections.abc import Mapping

import jinja2
from jinja2 import nodes
from jinja2.ext import Extension
from jinja2.parser import Parser

_CONTENT = re.compile(r"(?!.*(reason|think|system|tool)).*(content|text)")


class _Generation(Extension):
    """transformers' tag for the part of a chat that the model writes."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def parse(template: str) -> nodes.Template:
    return jinja2.Environment(extensions=[_Generation, "jinja2.ext.loopcontrols"]).parse(template)


def _word(node: nodes.Node | None) -> str:
    """`role`, for each of role, message.role and message['role'] | trim."""
    if isinstance(node, nodes.Filter):
        return _word(node.node)
    if isinstance(node, nodes.Call):
        return _word(node.node.node if isinstance(node.node, nodes.Getattr) else node.node)
    if isinstance(node, nodes.Getitem):
        return str(node.arg.value) if isinstance(node.arg, nodes.Const) else ""
    return node.attr if isinstance(node, nodes.Getattr) else node.name if isinstance(node, nodes.Name) else ""


def _holds(test: nodes.Node) -> bool | None:
    """For a finished message of the assistant's. None if that does not decide it."""
    if isinstance(test, nodes.Not):
        return None if (inner := _holds(test.node)) is None else not inner
    if isinstance(test, nodes.And | nodes.Or):
        sides, decisive = {_holds(test.left), _holds(test.right)}, isinstance(test, nodes.Or)
        return decisive if decisive in sides else None if None in sides else not decisive
    if isinstance(test, nodes.Compare) and _word(test.expr) == "role" and _is_of_any_message(test.expr):
        operand = test.ops[0]
        roles = [
            node.value for node in (operand.expr, *operand.expr.find_all(nodes.Const)) if isinstance(node, nodes.Const)
        ]
        if roles and operand.op in ("eq", "ne", "in", "notin"):
            return any(str(role).lower() in ("assistant", "model") for role in roles) == (operand.op in ("eq", "in"))
    return False if _word(test) == "add_generation_prompt" else None


def _is_of_any_message(node: nodes.Node) -> bool:
    """Not of a certain one, such as messages[0]."""
    return all(name.name != "messages" for name in node.find_all(nodes.Name))


class _Reader:
    def __init__(self, tokens: Mapping[str, str]) -> None:
        self._constants = dict(tokens)
        self.following: list[str] = []

    def _wrote(self, text: str, after_reply: bool) -> bool:
        if after_reply and text.strip():
            self.following.append(text.strip())
        return after_reply and not text.strip()

    def _branches(self, node: nodes.If, after_reply: bool) -> bool:
        result = False
        for branch in (node, *node.elif_):
            if (holds := _holds(branch.test)) is not False:
                result |= self.read(branch.body, after_reply)
            if holds:
                return result
        return self.read(node.else_, after_reply) or result

    def read(self, body: list[nodes.Node], after_reply: bool = False) -> bool:
        """Whether the last thing written may be a reply."""
        for node in body:
            if isinstance(node, nodes.If):
                after_reply = self._branches(node, after_reply)
            elif isinstance(node, nodes.For):
                # A loop over a message's parts ends with its text. One over the messages leaves the turn behind.
                within = self.read(node.body, after_reply)
                after_reply = (within or after_reply) and "messages" not in _word(node.iter)
            elif isinstance(node, nodes.Assign):
                if isinstance(node.node, nodes.Const):
                    self._constants[_word(node.target)] = str(node.node.value)
                self.read([node.node])
            elif isinstance(node, nodes.Output | nodes.Add | nodes.Concat):
                after_reply = self.read(list(node.iter_child_nodes()), after_reply)
            elif isinstance(node, nodes.TemplateData | nodes.Const):
                text = node.data if isinstance(node, nodes.TemplateData) else str(node.value)
                after_reply = self._wrote(text, after_reply)
            elif _CONTENT.fullmatch(_word(node)):
                after_reply = _is_of_any_message(node)
            elif isinstance(node, nodes.Expr):
                after_reply = self._wrote(self._constants.get(_word(node), "?"), after_reply)
            else:
                self.read(getattr(node, "body", []))
        return after_reply


def texts_after_replies(template: nodes.Template, tokens: Mapping[str, str]) -> list[str]:
    """`tokens` gives the values of variables such as eos_token."""
    reader = _Reader(tokens)
    reader.read(template.body)
    return reader.following
