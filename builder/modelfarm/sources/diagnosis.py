"""Examine a source by its small files and its weights' headers, and mend what has one right answer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from modelfarm.core.errors import FarmError
from modelfarm.core.units import MIB

from . import adapter as lora
from . import chat_template, classes, fit, own_code, selection, special_tokens
from .findings import ERROR, WARNING, Finding, errors_among
from .headers import Tensors
from .listing import Listing
from .model import Model
from .portable import keep_rotary_base, make_portable
from .remembered import Diagnosis
from .shape import shape_of
from .texts import CONFIG, TOKENIZER, Texts, text_config
from .vocabulary import Vocabulary, token_for, vocabulary_of
from .weights import read_headers, weights_of

LARGEST_TEXT = 256 * MIB
_PARALLEL_READS = 16
_VOCABULARY_FILES = (TOKENIZER, "tekken.json", "vocab.json", "vocab.txt", ".model", ".tiktoken", ".spm")


class _Examination:
    def __init__(self, model: Model, pool: ThreadPoolExecutor) -> None:
        self._model, self._pool = model, pool
        self._result = Diagnosis()
        self._findings = self._result.findings
        self._vocabulary = Vocabulary(is_whole=False)

    def _do(self, subject: str, check: Callable[[], Iterable[Finding] | None], if_unreadable: str = ERROR) -> None:
        """Any value in a user's JSON may be of a type that no reader expects."""
        try:
            self._findings.extend(check() or ())
        except FarmError as error:
            self._findings.append(Finding.of(error))
        except (TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
            cause = f"{subject} cannot be made sense of ({type(error).__name__}: {error})"
            self._findings.append(Finding(cause, "Compare it with what transformers saves.", if_unreadable))

    def _read(self, listing: Listing, names: Collection[str]) -> tuple[Texts, dict[str, bytes]]:
        """The files made clean, and as they are."""
        for name in (name for name in names if listing.sizes[name] > LARGEST_TEXT):
            self._findings.append(Finding(f"{name} is larger than {LARGEST_TEXT // MIB} MiB", "Add it to `ignore`."))
        small = [name for name in names if listing.sizes[name] <= LARGEST_TEXT]
        contents = dict(zip(small, self._pool.map(listing.read, small), strict=True))
        texts = Texts(contents)
        self._findings.extend(texts.clean())
        return texts, contents

    def _adapter(self, listing: Listing) -> tuple[Texts, Tensors | None]:
        names = selection.not_ignored(listing.sizes, self._model.ignore)
        weights = lora.adapter_weights(names)
        assert weights
        self._result.adapter_files = [lora.ADAPTER_CONFIG, weights]
        headers, findings = read_headers(listing, [weights], self._pool)
        self._findings.extend(findings)
        return self._read(listing, lora.own_texts(names))[0], headers.get(weights)

    def run(self, listing: Listing, adapter: Listing | None) -> Diagnosis:
        model, result = self._model, self._result
        own, adapted = self._adapter(adapter) if adapter else (Texts({}), None)
        names = selection.not_ignored(listing.sizes, () if adapter else model.ignore)
        names -= lora.superseded(names, own)
        entry = selection.entry_to_weights(names) or ""
        small = selection.descriptive_files(names) + [entry] * entry.endswith(selection.INDEX)
        texts, stored = self._read(listing, small)
        texts.contents |= own.contents
        are_texts_sound = not errors_among(self._findings)
        weights, modules = weights_of(listing, names, texts, self._pool), selection.module_weights(names)
        self._findings.extend([*weights.findings, *read_headers(listing, modules, self._pool)[1]])
        # Upstream's converter trusts some models' code unasked. It cannot run what it is not given.
        code = selection.code_files(names) if model.trust_remote_code else []
        result.files = sorted({*small, *code, *weights.files, *modules})
        if CONFIG not in names:
            remedy = "Name the folder or repository that holds the whole model."
            self._findings.append(Finding("it has no config.json", remedy))
        if CONFIG not in texts:
            return result

        self._do("`auto_map`", lambda: own_code.examine(texts, code, model.trust_remote_code))
        self._do(CONFIG, lambda: keep_rotary_base(texts))
        self._do(CONFIG, lambda: classes.name_missing_class(texts))
        if adapter:
            settings = selection.read_object(lora.ADAPTER_CONFIG, adapter.read)
            self._do(lora.ADAPTER_CONFIG, lambda: classes.follow_adapter(texts, settings, adapted or {}))
        self._do(CONFIG, lambda: self._weights(texts, weights.tensors or {}), WARNING)
        if adapted is not None:
            self._findings.extend(lora.misfits(adapted, weights.tensors or {}))
        if are_texts_sound:
            self._tokenizer(texts, weights.tensors or {}, adapted or {})
        result.mended, portable = texts.differing_from(stored), texts.fork()
        self._do("its config or tokenizer", lambda: make_portable(portable, has_code=bool(code)))
        result.portable, result.config = portable.differing_from(texts.contents), portable.json(CONFIG)
        sizes = {name: listing.sizes[name] for name in result.files if name in texts or name not in small}
        self._do(CONFIG, lambda: self._shape(sizes, portable))
        return result

    def _weights(self, texts: Texts, tensors: Tensors) -> Iterator[Finding]:
        quantized = list(fit.quantization(texts.json(CONFIG), tensors))
        yield from quantized
        if tensors and not quantized and not own_code.runs_own_code(texts, self._model.trust_remote_code):
            yield from fit.against_config(texts.json(CONFIG), tensors, headless="modules.json" in texts)

    def _tokenizer(self, texts: Texts, tensors: Tensors, adapted: Tensors) -> None:
        def read_vocabulary() -> None:
            self._vocabulary = vocabulary_of(texts)

        self._do("the vocabulary", read_vocabulary)
        vocabulary, overrides = self._vocabulary, dict(self._model.special_tokens)
        self._do("the tokenizer", lambda: special_tokens.frame_as_configured(texts, vocabulary))
        self._do("the tokenizer", lambda: special_tokens.override(texts, overrides, vocabulary))
        self._do("the chat template", lambda: chat_template.examine(texts, vocabulary))
        self._do("the vocabulary", lambda: self._rows(texts, tensors, adapted), WARNING)

    def _rows(self, texts: Texts, tensors: Tensors, adapted: Tensors) -> Iterator[Finding]:
        rows = max(fit.embedding_rows(adapted) or fit.embedding_rows(tensors), default=None)
        config = texts.json(CONFIG)
        # In a pickle, the config's word must do, unless the model reads sound or its own code pads the embedding.
        if not any(tensor.shape for tensor in tensors.values()) and not config.keys() & {"conv_dim", "auto_map"}:
            rows = text_config(config).get("vocab_size")
        if not isinstance(rows, int):
            return
        yield from fit.against_tokenizer(rows, self._vocabulary, token_for("mask_token", texts) or "<mask>")
        if not any(name.endswith(_VOCABULARY_FILES) for name in texts.contents) and not token_for("eos_token", texts):
            remedy = "Call `tokenizer.save_pretrained()` on that folder, or copy the base model's tokenizer files."
            yield Finding("it has no tokenizer", remedy)

    def _shape(self, sizes: dict[str, int], texts: Texts) -> None:
        if "architecture" in (config := texts.json(CONFIG)) and "model_type" not in config:
            raise FarmError("it is a timm model, not one of transformers.\nName a model that transformers saved.")
        self._result.shape = shape_of(sizes, texts.contents.__getitem__)


def diagnose(model: Model, listing: Listing, adapter: Listing | None) -> Diagnosis:
    """With an adapter, `listing` is its base."""
    with ThreadPoolExecutor(_PARALLEL_READS) as pool:
        return _Examination(model, pool).run(listing, adapter)
