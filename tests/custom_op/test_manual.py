import json
import re
from pathlib import Path

import numpy as np

from converters.testing import NodeCase, check_custom_op
from custom_op.operators import find_op

PAGE = (Path(__file__).parents[2] / "docs" / "custom-ops.md").read_text()


def test_the_examples_run_and_are_stored_as_shown(registry):
    exec("\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)), {"__name__": "manual"})
    x = np.float32([[1, 2]])
    case = NodeCase("ScaleShift", [x, x], {"gain": 2.0}, domain="custom_op")
    assert check_custom_op(case)[0].tolist() == [[3, 6]]
    assert check_custom_op(NodeCase("Doubled", [x], domain="custom_op"), standard_form=False)[0].tolist() == [
        [1, 1, 2, 2]
    ]
    [stored] = case.model(ir=find_op("ScaleShift", registry).ir).metadata_props
    assert (stored.key, json.loads(stored.value)) == (
        "custom_op.ir",
        json.loads(PAGE.split("```")[-2].removeprefix("json")),
    )
