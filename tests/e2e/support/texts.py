"""Texts that tokenizers find hard."""

import random
import unicodedata

CODE = """\
template <class T>\r
T getHTTPCode(const std::vector<T>& xs) {\t// pH 12345, 3.14159e-10
    return xs.empty() ? T{} : xs[0x1F] >>= 2;   \n\n
}
def f(*args, **kw):
        print(f"{args!r:>10}", 'it\\'s', "WE'LL see; I'd've, they'RE", $HOME/~a^b|c`d`)
https://example.com/a?b=c&d=%20#e a@b.co 1,000,000.50 007 \x00\x04\x1b[0m\x7f
"""

SCRIPTS = """\
Größe ẞ naïve cafe\u0301 İstanbul ǅ ſ 'ſ ﬁn Ⅻ ½ x² ① Ⓐ Å Ω ｆｕｌｌ　ｗｉｄｔｈ ﷺ
ΟΔΥΣΣΕΥΣ Ελληνικά. Привет, мир! Բարեւ გამარჯობა שָׁלוֹם مَرْحَبًا ١٢٣٤ नमस्ते दुनिया १२३ क़ বাংলা தமிழ்
สวัสดีครับ ສະບາຍດີ བོད་ཡིག ሰላም 你好，世界。𠮷野家 こんにちは、カタカナー ﾊﾟﾋﾟ 한국어 \u1112\u1161\u11ab 가\u11a7
Tiếng Việt e\u0323\u0302 a\u0307\u0323
\u00a0\u0085\u1680\u180e \u2003\u2028\u2029\u200b\u200d\ufeff\ufffd ▁a▁▁b
"""

EMOJI = "🦀 👩‍👩‍👧‍👦👍🏽 🇫🇷🇯🇵 ❤️ 1️⃣ new: \U0001fa77!\U0001fae9 \U00031350字\U0002ebf0 \U00011f04\U00011f50a\n"

MARKERS = (
    "<s>[INST] a</s> <s> b<unk>c <|endoftext|>\n<|im_start|>user\nhi<|im_end|> <|endoftext <|begin_of_text|>"
    "x  <mask>  y<｜begin▁of▁sentence｜><｜User｜>z <</s>> <0x41>"
)

PLAIN = CODE + SCRIPTS + EMOJI

# Assigned by Unicode 3.2, so that every library's normalisation and case tables agree on them.
OLD_CHARACTERS = [
    c for c in map(chr, range(0x30000)) if unicodedata.ucd_3_2_0.category(c) not in ("Cn", "Cs", "Co")
]


def random_unicode(seed, length):
    """Short runs of neighbouring characters, mixed with spaces, digits and punctuation."""
    rng = random.Random(seed)
    parts = []
    for _ in range(length // 4):
        start = rng.randrange(rng.choice([128, 2000, 9000, len(OLD_CHARACTERS)]))
        parts += rng.choices(OLD_CHARACTERS[start : start + 30], k=rng.randint(1, 4))
        parts += rng.choices(" \n\r\t's1.aZ\u0301\u0323", k=rng.randint(0, 3))
    return "".join(parts)
