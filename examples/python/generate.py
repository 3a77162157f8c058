"""usage: generate.py MODEL PROMPT"""

import sys

import telquel

if len(sys.argv) != 3:
    sys.exit(__doc__)
name, prompt = sys.argv[1:]

try:
    model = telquel.Model(name)
except telquel.Error as error:
    sys.exit(f"error: {error}")

stream = model.stream(prompt, max_tokens=10, temperature=0)
for token in stream:
    print(token.text, end="", flush=True)
print()

print("log-probability:", model.score(prompt, stream.result().ids).sum())
print("best next id:", model.logits(prompt)[-1].argmax())
