"""Draw docs/images from the examples in pictures.md: python docs/draw_images.py"""

import doctest
import io
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib
from PIL import Image

import jaxrl_tab as tab

_INCHES = {"four_rooms": (5.2, 4.4), "payoff_region": (5.2, 4.2), "ratios": (5.2, 1.8)}


def main() -> None:
    docs = Path(__file__).parent
    scope: dict[str, Any] = {"jax": jax, "jnp": jnp, "tab": tab}
    page = (docs / "pictures.md").read_text(encoding="utf-8")
    for text, name in re.findall(r"(.*?)\]\(images/(\w+)\.png\)", page, re.DOTALL):
        matplotlib.rcParams["figure.figsize"] = _INCHES.get(name, (5.2, 3.2))
        exec("".join(x.source for x in doctest.DocTestParser().get_examples(text)), scope)
        scope["ax"].figure.savefig(png := io.BytesIO(), dpi=110, bbox_inches="tight")
        small = Image.open(png).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        small.save(docs / "images" / f"{name}.png", optimize=True)


if __name__ == "__main__":
    main()
