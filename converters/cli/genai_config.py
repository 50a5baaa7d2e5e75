"""What in onnxruntime-genai's configuration makes a converted decoder slow."""

import json
from collections.abc import Iterable
from pathlib import Path

CONFIG = "genai_config.json"


def copies_a_buffer(config: Path, converted: Iterable[str]) -> bool:
    """Whether it asks for a fixed cache, and the op that wrote into that in place is among the `converted` ones."""
    if not any(origin.endswith("::GroupQueryAttention") for origin in converted):
        return False
    try:
        return json.loads(config.read_bytes())["search"]["past_present_share_buffer"] is True
    except (ValueError, LookupError, TypeError, RecursionError):  # The file is only copied, so it need not be valid.
        return False
