"""A tokenizer of 256 bytes and ten control tokens, in each way that `tokenizers` can save one."""

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from vocabularies import BYTE_ALPHABET

CONTROLS = "<pad> <bos> <eos> <unk> <instruction> <text> <output> <record> <byte_start> <byte_end>".split()  # noqa: SIM905
SPLITTERS = {
    "word-level-regex": lambda: pre_tokenizers.Split(Regex("."), "isolated"),
    "word-level-empty": lambda: pre_tokenizers.Split("", "isolated"),
    "word-level-fixed": lambda: pre_tokenizers.FixedLength(1),
}
KINDS = ["bpe", "byte-fallback", "unigram", "unigram-fallback", *SPLITTERS]


def byte_tokenizer(kind="bpe", controls=CONTROLS):
    """The control tokens come first, and then the bytes in order."""
    if kind.endswith("fallback"):
        spellings = [f"<0x{byte:02X}>" for byte in range(256)]
    else:
        spellings = [chr(byte).translate(BYTE_ALPHABET) for byte in range(256)]
    vocabulary = {token: i for i, token in enumerate([*controls, *spellings])}
    alphabet = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    fallback = kind.endswith("fallback")
    if kind.startswith("unigram"):
        model = models.Unigram([(token, -1.0) for token in vocabulary], vocabulary["<unk>"], fallback)
    else:
        model = models.BPE(vocabulary, [], byte_fallback=fallback)
    tokenizer = Tokenizer(model)
    if fallback:
        tokenizer.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
    elif kind not in SPLITTERS:
        tokenizer.pre_tokenizer = alphabet
        tokenizer.decoder = decoders.ByteLevel()
    else:
        tokenizer = Tokenizer(models.WordLevel(vocabulary, "<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([alphabet, SPLITTERS[kind]()])
        tokenizer.decoder = decoders.Sequence([decoders.Fuse(), decoders.ByteLevel()])
    tokenizer.add_special_tokens(controls)
    return tokenizer
