"""The Gradio chat page, with one column for each model."""

from __future__ import annotations

import html
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"  # read on import

import gradio
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse

from modelfarm.core.errors import FarmError, UsageError

from .asking import Answer, Message, Sampling, as_prompt, ask, summary
from .gate import Access, is_local_url, url_of
from .instance import Instance

# Gradio's page would load fonts and a script from other hosts, and an answer could name a picture on any.
_POLICY = b"default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
_STYLE = ".message .md { white-space: pre-wrap }"


class _Guard:
    def __init__(self, app: Any, access: Access) -> None:
        self._app, self._is_local_only = app, not access.key and not access.is_open

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        async def with_policy(message: Any) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message.get("headers", ()), (b"content-security-policy", _POLICY)]
            await send(message)

        headers = {name: value.decode("latin-1") for name, value in scope.get("headers", ())}
        named = (f"//{headers.get(b'host', 'localhost')}", headers.get(b"origin", "//localhost"))
        is_refused = self._is_local_only and not all(map(is_local_url, named))
        await (PlainTextResponse("For this machine only.", 403) if is_refused else self._app)(
            scope, receive, with_policy
        )


def _talk(
    instances: Sequence[Instance], defaults: Sampling, text: str, chats: list[list[Message]], *options: Any
) -> Iterator[list[Any]]:
    """Yields the box, the conversations twice (to keep and to show), and the speeds. The models take turns."""
    if not text.strip():
        return
    tokens, temperature = options
    sampling = replace(defaults, max_tokens=tokens, temperature=temperature, seed=secrets.randbits(31))
    earlier, speeds = chats, [""] * len(instances)
    chats = [[*chat, {"role": "user", "content": text}] for chat in earlier]
    yield ["", earlier, *map(_shown, chats), *speeds]
    for index, instance in enumerate(instances):
        answer, program = Answer(), instance.model.program
        prompt = as_prompt(text, program.has_template and program.writes, earlier[index])
        chats[index].append(reply := {"role": "assistant", "content": ""})
        try:
            for _ in ask(instance, prompt, sampling, answer):
                reply["content"] = answer.text
                yield [gradio.skip(), earlier, *map(_shown, chats), *speeds]
        except FarmError as error:
            raise gradio.Error(html.escape(str(error)), print_exception=False) from None
        speeds[index] = summary(answer)
    yield [gradio.skip(), chats, *map(_shown, chats), *speeds]


def _shown(chat: list[Message]) -> list[Message]:
    """Gradio renders HTML even with Markdown off."""
    return [{**message, "content": html.escape(message["content"], quote=False)} for message in chat]


def _blocks(instances: Sequence[Instance], defaults: Sampling) -> Any:
    with gradio.Blocks(title="modelfarm", analytics_enabled=False, fill_width=True) as page:
        chats, columns, speeds = gradio.State([[] for _ in instances]), [], []
        with gradio.Row():
            for instance in instances:
                with gradio.Column():
                    plain: Any = {"render_markdown": False, "latex_delimiters": [], "buttons": []}
                    columns.append(gradio.Chatbot(label=instance.model.id, height="60vh", **plain))
                    speeds.append(
                        gradio.Textbox(show_label=False, container=False, interactive=False, elem_classes="speed")
                    )
        box = gradio.Textbox(show_label=False, placeholder="Message", autofocus=True, submit_btn=True, stop_btn=True)
        with gradio.Row():
            options = [
                gradio.Slider(1, instances[0].model.choices.context, defaults.max_tokens, step=1, label="Most tokens"),
                gradio.Slider(0, 2, defaults.temperature, step=0.05, label="Temperature"),
            ]
            anew = gradio.Button("New chat")
        outputs = [box, chats, *columns, *speeds]
        talking = box.submit(
            partial(_talk, instances, defaults), [box, chats, *options], outputs, show_progress="hidden"
        )
        box.stop(None, cancels=talking)
        empty: list[Any] = [[] for _ in instances]
        for clear in (anew.click, *(column.clear for column in columns)):
            clear(lambda: ["", empty, *empty, *[""] * len(empty)], None, outputs, cancels=talking)
    return page


@contextmanager
def showing(
    instances: Sequence[Instance], defaults: Sampling, host: str, port: int | None, access: Access
) -> Iterator[str]:
    """Yields its address. With a key, the page asks for it as the password."""
    page = _blocks(instances, defaults)
    os.environ["no_proxy"] = "*"  # Gradio calls its own page as it starts, and nothing else is called from here on
    try:
        page.launch(
            server_name=f"[{host}]" if ":" in host else host,
            server_port=port,
            share=False,  # whatever GRADIO_SHARE says
            ssr_mode=False,
            mcp_server=False,
            auth=(lambda _, password: access.is_key(password)) if access.key else None,
            auth_message="Any name will do. The password is the API key.",
            theme=gradio.themes.Default(font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]),
            css=_STYLE,
            footer_links=[],
            max_file_size=1,  # nothing is uploaded
            app_kwargs={"middleware": [Middleware(_Guard, access)]},
            prevent_thread_lock=True,
            quiet=True,
        )
    except OSError:
        raise UsageError(
            f"port {port or 7860} of {host} cannot be used for the page.\nChoose another --ui-port."
        ) from None
    try:
        yield url_of(host, page.server_port)
    finally:
        page.close(verbose=False)
