"""Users' templates include these files, and their winners stop serving if the code in one changes.

So comments may change, but no token. New helpers go in new headers.
"""

import itertools

import pytest

from autotune.codegen.jinja import fill_template
from autotune.codegen.source import SHARED_HEADERS
from autotune.core.trial import hash_code

# As released in 0.1.0.
HEADERS = {
    "async_copy.cuh": "9c7399ad70f247ef1cf8a660c83f831c",
    "barriers.cuh": "a2a752e63ece811a3f1f83096558334c",
    "early_start.cuh": "2915f4bf555dd82c8b6c645e9471edd6",
    "mma.cuh": "aca32427533c3c201f554e70639113c4",
    "outer_product.cuh": "9c8dad7d93c04efc96b32cc871bf346b",
    "pack.cuh": "e107fce52e4065076e64c96841d6d5aa",
    "shared_address.cuh": "8ffc440612e942737d7e189d60177ef8",
    "swizzled.cuh": "6f220411d4791951ae2b401b52a64821",
    "tiles.cuh": "86c33f3d1fb2ba9ea91f511653debe87",
    "tma.cuh": "1fd084c2d6c6446f58de9a93f2bdc476",
    "wgmma.cuh": "219566a65ffb1523c46674b8854563ea",
}
INSTRUCTIONS = "efd98507219b4aa2c0f0debe91992d29"


@pytest.mark.parametrize("name", HEADERS)
def test_a_released_header_has_the_same_code(name):
    assert hash_code((SHARED_HEADERS / name).read_text()) == HEADERS[name]


def test_the_wgmma_macro_generates_the_same_code(tmp_path):
    types = [(16, "bf16"), (8, "tf32"), (32, "e4m3"), (32, "s8")]
    cases = itertools.product([8, 48, 256], types, [False, True], [(False, True), (False,)])
    calls = [
        f"{{{{ wgmma_instruction({width}, {k}, {ptx!r}, {in_registers}, {transposed}) }}}}\n"
        for width, (k, ptx), in_registers, transposed in cases
    ]
    template = tmp_path / "mine.j2"
    template.write_text(
        '{% from "wgmma_instruction.j2" import wgmma_instruction %}\n' + "".join(calls)
    )
    assert hash_code(fill_template(template, SHARED_HEADERS, {})) == INSTRUCTIONS
