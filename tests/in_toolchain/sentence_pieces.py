"""A task that trains a small SentencePiece tokenizer of Llama's kind."""

import sentencepiece


def run(step):
    sentencepiece.SentencePieceTrainer.train(
        input=step.inputs["texts"] / "calibration.txt",
        model_prefix=step.job.out / "tokenizer",
        vocab_size=1024,
        model_type="bpe",
        byte_fallback=True,
        character_coverage=0.99,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
    )
