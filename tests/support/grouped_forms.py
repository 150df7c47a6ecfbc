"""The types, encodings and layouts that the grouped kernels take."""

import pytest

from support.grouped_problem import Grouped
from support.mixed_values import E8M0
from support.modes import E4M3, E5M2

PLAIN = {
    "bf16": {"dtype": "bfloat16"},
    "f16": {"dtype": "float16"},
    "f16acc": {"dtype": "float16", "precision": "f16"},
    "f32": {"dtype": "float32"},
    "tf32": {"dtype": "float32", "precision": "tf32"},
    "int8": {"dtype": "int8"},
}
FP8 = {
    "fp8": {"dtype": E4M3, "b_dtype": E5M2},
    "fp8_rows": {"dtype": E5M2, "b_dtype": E4M3, "a_scale": "m", "b_scale": "sn"},
    "fp8_groups": {"dtype": E4M3, "a_scale": "", "b_scale": "s", "scale_dtype": "bfloat16"},
    "fp8_blocks": {
        "dtype": E4M3,
        "a_scale": "mk",
        "b_scale": "snk",
        "blocks": {"k": 128, "n": 128},
    },
    "fp8_columns": {"dtype": E4M3, "a_scale": "km", "b_scale": "skn", "blocks": {"k": 128}},
    "fp8_shared": {"dtype": E4M3, "b_scale": "kn", "blocks": {"k": 128, "n": 128}},
}
MIXED = {
    "int4_bf16": {"code": "uint4", "wide": "bfloat16", "block": (128, 1), "zero": "uint8"},
    "int4_f16": {"code": "int4", "wide": "float16", "block": (128, 1)},
    "int8_bf16": {"code": "int8", "wide": "bfloat16", "block": (None, 1)},
    "int8_f16": {"code": "int8", "wide": "float16", "block": (128, 1), "zero": "int8"},
    "mxfp4": {"code": "float4_e2m1fn", "wide": "bfloat16", "block": (32, 1), "scale": E8M0},
    "e4m3_bf16": {"code": E4M3, "wide": "bfloat16", "block": (128, 128), "scale": "float32"},
    "raw_int8": {"code": "int8", "wide": "float16"},
}
FORMS = {
    f"{name}-{layout}": Grouped(layout, encoding)
    for encodings, layouts in [(PLAIN, ["kn", "kk", "mn"]), (FP8 | MIXED, ["kk", "kn"])]
    for name, encoding in encodings.items()
    for layout in layouts
}
# One for each mainloop and loader: enough for what depends on the groups and not on the types.
MAIN = [
    *["bf16-kn", "f16-kk", "bf16-mn", "tf32-kk", "tf32-mn", "int8-kn", "int8-mn"],
    *["fp8_rows-kn", "fp8_blocks-kk", "int4_bf16-kn", "int8_f16-kk"],
]


def each_form(names=FORMS):
    return pytest.mark.parametrize("form", [pytest.param(FORMS[x], id=x) for x in names])
