"""The element types, by their names in PyTorch and NumPy."""

from __future__ import annotations

from typing import NamedTuple

from gdrclient._library import invalid


class Dtype(NamedTuple):
    size: int
    dlpack_code: int | None
    array_kind: str | None  # in __cuda_array_interface__
    safetensors_name: str | None


DTYPES = {
    "bool": Dtype(1, 6, "b", "BOOL"),
    **{f"int{8 * n}": Dtype(n, 0, "i", f"I{8 * n}") for n in (1, 2, 4, 8)},
    **{f"uint{8 * n}": Dtype(n, 1, "u", f"U{8 * n}") for n in (1, 2, 4, 8)},
    **{f"float{8 * n}": Dtype(n, 2, "f", f"F{8 * n}") for n in (2, 4, 8)},
    "bfloat16": Dtype(2, 4, None, "BF16"),
    "complex32": Dtype(4, 5, None, None),
    "complex64": Dtype(8, 5, "c", "C64"),
    "complex128": Dtype(16, 5, "c", None),
    "float8_e4m3fn": Dtype(1, 10, None, "F8_E4M3"),
    "float8_e4m3fnuz": Dtype(1, 11, None, "F8_E4M3FNUZ"),
    "float8_e5m2": Dtype(1, 12, None, "F8_E5M2"),
    "float8_e5m2fnuz": Dtype(1, 13, None, "F8_E5M2FNUZ"),
    "float8_e8m0fnu": Dtype(1, 14, None, "F8_E8M0"),
    "float4_e2m1fn_x2": Dtype(1, None, None, None),
}


def find_dtype(name: str) -> Dtype:
    if name not in DTYPES:
        raise invalid(f"the dtype {name!r} is not known", f"Use one of {', '.join(DTYPES)}.")
    return DTYPES[name]
