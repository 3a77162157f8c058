"""The task: write out a hasty message in full. Most words are made up, so the model must learn to copy."""

import random
import string

INSTRUCTION = "Rewrite this clearly and naturally."

SHORTHAND = {
    "2day": "today",
    "abt": "about",
    "b4": "before",
    "bc": "because",
    "cant": "cannot",
    "dont": "do not",
    "gonna": "going to",
    "gr8": "great",
    "i": "I",
    "im": "I am",
    "l8r": "later",
    "msg": "message",
    "pls": "please",
    "ppl": "people",
    "r": "are",
    "thx": "thanks",
    "tmrw": "tomorrow",
    "u": "you",
    "ur": "your",
    "w/": "with",
}
FILLERS = ("um", "uh", "lol")
COMMON = (
    "a after all and at be book bring call can come for from get good has have help home in is it late meet "
    "me my need new not now of on our see send soon still tell that the this time to was we when will work"
)


def make_word(rng: random.Random) -> str:
    kind = rng.random()
    if kind < 0.3:
        return rng.choice(list(SHORTHAND))
    if kind < 0.55:
        return rng.choice(COMMON.split())
    # English is short of letters, which makes it harder to keep one's place in.
    letters = string.ascii_lowercase + "aeeiorstnl" * rng.choice((0, 5))
    return "".join(rng.choices(letters, k=rng.randint(3, 8)))


def make_pair(rng: random.Random) -> tuple[str, str]:
    """A hasty message, and its rewriting."""
    words = list(dict.fromkeys(make_word(rng) for _ in range(rng.randint(2, 10))))
    words = [word for word in words if word not in FILLERS] or ["hello"]
    clear = " ".join(SHORTHAND.get(word, word) for word in words)
    if rng.random() < 0.3:
        words.insert(rng.randint(0, len(words)), rng.choice(FILLERS))
    return " ".join(words), f"{clear[0].upper()}{clear[1:]}."


def prompt_for(text: str, instruction: str = INSTRUCTION) -> str:
    """What `telquel rewrite --text` gives the model, which goes on with the rewriting, a quote and <eos>."""
    return (f"{instruction}\n\n" if instruction else "") + f'"{text}"\n\n"'
